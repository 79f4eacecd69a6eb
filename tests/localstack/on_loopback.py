"""Runs LocalStack on loopback alone. By itself, 4.14.0 listens on every interface."""

from twisted.internet import reactor

listen_anywhere = reactor.listenTCP


def listen_on_loopback(port, factory, backlog=512, interface=""):
    return listen_anywhere(port, factory, backlog, interface="127.0.0.1")


if __name__ == "__main__":
    from localstack.runtime.main import main

    reactor.listenTCP = listen_on_loopback
    main()
