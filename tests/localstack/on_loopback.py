"""Runs LocalStack on loopback alone, with nothing left for it to download."""

import os

import table_streams
from localstack.services.dynamodb import server as dynamodb
from twisted.internet import reactor

listen_anywhere = reactor.listenTCP


def listen_on_loopback(port, factory, backlog=512, interface=""):
    """By itself, 4.14.0 listens on every interface, whatever it is told."""
    return listen_anywhere(port, factory, backlog, interface="127.0.0.1")


def run_dynalite(server):
    """Stands in for DynamoDB Local, which is a jar that LocalStack would fetch."""
    command = ["node", os.environ["DYNALITE"], "--port", str(server.port)]
    thread = dynamodb.ShellCommandThread(command, name="dynalite")
    dynamodb.TMP_THREADS.append(thread)
    thread.start()
    return thread


if __name__ == "__main__":
    from localstack.runtime.main import main

    reactor.listenTCP = listen_on_loopback
    dynamodb.DynamodbServer.do_start_thread = run_dynalite
    table_streams.apply()
    main()
