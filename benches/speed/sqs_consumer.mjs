// The drain on sqs-consumer, at its cheapest: batches of ten, deleted together, on one shared client.
import { GetQueueUrlCommand, SQSClient } from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

const [queueName, loops] = process.argv.slice(2);
const sqs = new SQSClient({ useQueueUrlAsEndpoint: false });
const { QueueUrl: queueUrl } = await sqs.send(new GetQueueUrlCommand({ QueueName: queueName }));

async function handleMessageBatch(messages) {
  return messages.filter((message) => JSON.parse(message.Body).id !== undefined);
}

for (let loop = 0; loop < Number(loops); loop++) {
  const consumer = Consumer.create({ sqs, queueUrl, batchSize: 10, waitTimeSeconds: 20, handleMessageBatch });
  consumer.on("error", () => process.exit(1));
  consumer.start();
}
