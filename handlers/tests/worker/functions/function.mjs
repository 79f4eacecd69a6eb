// The counterparts of those in function.py, for AWS's runtime client for Node.js.

import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";

export async function scratch({ Records: [{ body }] }) {
  const began = Date.now();
  const paths = [`/tmp/${process.env.FILE}`, `${tmpdir()}/own.txt`];
  paths.forEach((path) => writeFileSync(path, body));
  await sleep(300);
  const kept = paths.map((path) => readFileSync(path, "utf8") === body);
  const line = JSON.stringify({ kept, process: process.pid, span: [began, Date.now()] });
  appendFileSync("function.log", `${line}\n`);
}

export async function describe(event, context) {
  const { SQSClient } = await import("@aws-sdk/client-sqs");
  return {
    name: context.functionName,
    version: context.functionVersion,
    arn: context.invokedFunctionArn,
    memory: context.memoryLimitInMB,
    region: await new SQSClient().config.region(),
    folder: process.cwd(),
    env: process.env,
  };
}

export async function partial({ Records }) {
  const failed = Records.filter(({ body }) => body === "fail");
  return { batchItemFailures: failed.map(({ messageId }) => ({ itemIdentifier: messageId })) };
}
