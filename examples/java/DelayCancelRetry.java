import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.GetResponse;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;

/** Delay, cancel and retry with RabbitMQ's Java client. */
public final class DelayCancelRetry {
  private static final String QUEUE = "java.orders";

  private final Channel channel;
  private final AtomicBoolean returned = new AtomicBoolean();

  private DelayCancelRetry(Channel channel) throws Exception {
    this.channel = channel;
    channel.confirmSelect();
    channel.addReturnListener(message -> returned.set(true));
    channel.queueDeclare(QUEUE, true, false, false, Map.of("x-delayed-retry-min", 200, "x-delivery-limit", 5));
  }

  /** Returns whether the broker kept the message, or found what it cancels. */
  private boolean send(String body, Map<String, Object> headers) throws Exception {
    returned.set(false);
    var properties = new AMQP.BasicProperties.Builder().deliveryMode(2).headers(headers).build();
    channel.basicPublish("", QUEUE, true, properties, body.getBytes(StandardCharsets.UTF_8));
    channel.waitForConfirmsOrDie(30_000);
    return !returned.get();
  }

  private GetResponse receive() throws Exception {
    for (int tries = 0; tries < 3000; tries++, Thread.sleep(10)) {
      GetResponse message = channel.basicGet(QUEUE, false);
      if (message != null) {
        return message;
      }
    }
    throw new AssertionError("nothing arrived");
  }

  private void run() throws Exception {
    send("1001", Map.of("x-opt-delivery-delay", 1_800_000, "x-schedule-id", "java-1001"));
    check(send("", Map.of("x-schedule-cancel", "java-1001")), "a pending message is cancelled");

    long start = System.currentTimeMillis();
    send("1002", Map.of("x-opt-delivery-delay", 300, "x-schedule-id", "java-1002"));
    channel.basicNack(receive().getEnvelope().getDeliveryTag(), false, true);
    GetResponse retried = receive();
    check(new String(retried.getBody(), StandardCharsets.UTF_8).equals("1002"), "the other one arrives");
    check(System.currentTimeMillis() - start >= 500, "it waits for its delay, then for its retry");
    check(!send("", Map.of("x-schedule-cancel", "java-1002")), "a delivered message is too late to cancel");
    channel.queueDelete(QUEUE);
  }

  private static void check(boolean holds, String expectation) {
    if (!holds) {
      throw new AssertionError(expectation);
    }
  }

  public static void main(String[] arguments) throws Exception {
    var factory = new ConnectionFactory();
    factory.setUri(System.getenv().getOrDefault("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F"));
    try (Connection connection = factory.newConnection()) {
      new DelayCancelRetry(connection.createChannel()).run();
    }
    System.out.println("DelayCancelRetry.java: ok");
  }
}
