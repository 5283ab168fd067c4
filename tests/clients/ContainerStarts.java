import org.apache.hadoop.yarn.api.records.Container;

/**
 * Starts containers one after another. For each it prints the seconds from the request to the
 * command, and those from the call to its node.
 *
 * <p>Its arguments are a folder that anybody can write, and the number of containers.
 */
final class ContainerStarts extends YarnMaster {
  private ContainerStarts() {}

  public static void main(String[] arguments) throws Exception {
    submit(arguments[0]);
    register();
    for (int number = 0; number < Integer.parseInt(arguments[1]); number++) {
      long asked = System.nanoTime();
      Container container = grant();
      long granted = System.nanoTime();
      String command = ": > " + folder + "/" + number;
      start(node(container, nodeToken), container.getContainerToken(), context(command));
      await(String.valueOf(number));
      long now = System.nanoTime();
      System.out.println((now - asked) / 1e9 + " " + (now - granted) / 1e9);
      exitCode(container);
      // Or each request would come at the same point between two of the node's heartbeats.
      Thread.sleep(number * 37 % 100);
    }
    client.killApplication(application);
    System.exit(0);
  }
}
