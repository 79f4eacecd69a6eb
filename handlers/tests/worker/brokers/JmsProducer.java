import javax.jms.Session;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Sends what only a JMS client can, to the OpenWire URL and the queue that its arguments name. */
class JmsProducer {
  public static void main(String[] arguments) throws Exception {
    // Otherwise the client opens a port on every address, only to put its number in ids.
    System.setProperty("activemq.idgenerator.localport", "1");
    var connection = new ActiveMQConnectionFactory(arguments[0]).createConnection("test", "test");
    var session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
    var producer = session.createProducer(session.createQueue(arguments[1]));

    // There are more of these than a worker fetches at once.
    for (int count = 0; count < 10; count++) {
      var map = session.createMapMessage();
      map.setInt("count", count);
      var stream = session.createStreamMessage();
      stream.writeInt(count);
      producer.send(map);
      producer.send(stream);
      producer.send(session.createObjectMessage(count));
    }

    var text = session.createTextMessage("caf\u00e9 \ud83d\ude00 \0");
    text.setIntProperty("count", 7);
    text.setStringProperty("time:zone", "a:b");
    // This property takes the place of the id, so both texts have the same.
    text.setStringProperty("message-id", "same");
    producer.send(text);
    // The broker sends a compressed text as plain UTF-8, with its NUL bare.
    ((ActiveMQConnection) connection).setUseCompression(true);
    producer.send(text);
    connection.close();
  }
}
