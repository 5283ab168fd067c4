import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.ipc.RemoteException;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.yarn.api.ContainerManagementProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateRequest;
import org.apache.hadoop.yarn.api.protocolrecords.FinishApplicationMasterRequest;
import org.apache.hadoop.yarn.api.protocolrecords.GetContainerStatusesRequest;
import org.apache.hadoop.yarn.api.protocolrecords.SignalContainerRequest;
import org.apache.hadoop.yarn.api.protocolrecords.StopContainersRequest;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationReport;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.LocalResource;
import org.apache.hadoop.yarn.api.records.LocalResourceType;
import org.apache.hadoop.yarn.api.records.LocalResourceVisibility;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.SignalContainerCommand;
import org.apache.hadoop.yarn.api.records.Token;
import org.apache.hadoop.yarn.api.records.URL;

/**
 * Makes right and wrong calls in YARN's three protocols, and prints a line with the result of each.
 *
 * <p>Its argument is a folder that anybody can write. To get an expired container token, it prints
 * `expire` and an identifier, and reads the new identifier and password.
 */
final class YarnProtocols extends YarnMaster {
  private interface Call {
    void run() throws Exception;
  }

  private YarnProtocols() {}

  public static void main(String[] arguments) throws Exception {
    repeatsRequests = true;
    submit(arguments[0]);
    wrongClientCalls();
    wrongMasterCalls();
    wrongStarts();
    exitCodes();
    scheduler.finishApplicationMaster(
        FinishApplicationMasterRequest.newInstance(FinalApplicationStatus.SUCCEEDED, "", ""));
    ApplicationReport report = client.getApplicationReport(application);
    print("finished", report.getYarnApplicationState() + " " + report.getFinalApplicationStatus());
    System.exit(0);
  }

  private static void wrongClientCalls() throws Exception {
    refused("unknown call", client::getClusterNodeLabels);
    refused(
        "unknown application", () -> client.getApplicationReport(ApplicationId.newInstance(1, 1)));
    ApplicationSubmissionContext huge = submission("true");
    huge.getAMContainerSpec().setTokens(ByteBuffer.allocate(3 << 20));
    refused("oversized message", () -> client.submitApplication(huge));
    ApplicationSubmissionContext lost = submission("true");
    lost.setQueue("nowhere");
    refused("unknown queue", () -> client.submitApplication(lost));
    ApplicationSubmissionContext labelled = submission("true");
    labelled.setNodeLabelExpression("gpu");
    refused("node label", () -> client.submitApplication(labelled));
  }

  private static void wrongMasterCalls() throws Exception {
    AllocateRequest empty = request(List.of(), List.of());
    refused("master without a token", () -> scheduler(new Credentials()).allocate(empty));
    Credentials forged = new Credentials();
    for (var token : tokens.getAllTokens()) {
      var copy = token.copyToken();
      copy.setPassword(new byte[32]);
      forged.addToken(copy.getKind(), copy);
    }
    refused("master with a forged token", () -> scheduler(forged).allocate(empty));
    refused("master that has not registered", () -> scheduler.allocate(empty));
    register();
    refused("container that fits no node",
        () -> scheduler.allocate(request(ask(Resource.newInstance(1 << 30, 1)), List.of())));
    AllocateRequest skipped = request(List.of(), List.of());
    skipped.setResponseId(7);
    refused("skipped response", () -> scheduler.allocate(skipped));
  }

  private static void wrongStarts() throws Exception {
    Container container = grant();
    ContainerManagementProtocol node = node(container, nodeToken);
    Token token = container.getContainerToken();
    var statuses = GetContainerStatusesRequest.newInstance(List.of(container.getId()));
    refused("forged node token",
        () -> node(container, forged(nodeToken)).getContainerStatuses(statuses));
    refused("forged container token", () -> start(node, forged(token), context("true")));
    refused("expired container token", () -> start(node, expired(token), context("true")));
    ContainerLaunchContext needy = context("true");
    needy.setServiceData(Map.of("spark_shuffle", ByteBuffer.allocate(0)));
    refused("unknown service", () -> start(node, token, needy));
    start(node, token, context("exit 7"));
    print("exit 7", exitCode(container));
    refused("used container token", () -> start(node, token, context("true")));
  }

  private static void exitCodes() throws Exception {
    String trap = "trap 'touch " + folder + "/term; exit' TERM; ";
    Container stopped = startWaiting("stopped", trap);
    node(stopped, nodeToken)
        .stopContainers(StopContainersRequest.newInstance(List.of(stopped.getId())));
    print("stopped", exitCode(stopped) + ", SIGTERM first " + new File(folder, "term").exists());

    Container signalled = startWaiting("signalled", "");
    node(signalled, nodeToken)
        .signalToContainer(SignalContainerRequest.newInstance(
            signalled.getId(), SignalContainerCommand.FORCEFUL_SHUTDOWN));
    print("signalled", exitCode(signalled));

    Container released = startWaiting("released", "");
    print("released", exitCode(released, List.of(released.getId())));
    print("over its memory", exitCode(run(context("head -c 1500M /dev/zero | tail | sleep 60"))));

    FileSystem store = FileSystem.get(CONF);
    Path file = store.makeQualified(new Path("/file"));
    try (var out = store.create(file)) {
      out.writeBytes("exit 9");
    }
    long modified = store.getFileStatus(file).getModificationTime();
    for (long time : new long[] {modified, modified - 1}) {
      ContainerLaunchContext context = context("sh a/b");
      context.setLocalResources(Map.of("a/b",
          LocalResource.newInstance(URL.fromPath(file), LocalResourceType.FILE,
              LocalResourceVisibility.APPLICATION, 6, time)));
      print(time == modified ? "with a file" : "with a changed file", exitCode(run(context)));
    }
  }

  private static Token forged(Token token) {
    return Token.newInstance(identifier(token), token.getKind(), new byte[32], token.getService());
  }

  private static Token expired(Token token) throws Exception {
    System.out.println("expire " + Base64.getEncoder().encodeToString(identifier(token)));
    String[] parts = new BufferedReader(new InputStreamReader(System.in)).readLine().split(" ");
    Base64.Decoder decoder = Base64.getDecoder();
    return Token.newInstance(
        decoder.decode(parts[0]), token.getKind(), decoder.decode(parts[1]), token.getService());
  }

  private static byte[] identifier(Token token) {
    ByteBuffer buffer = token.getIdentifier().duplicate();
    byte[] bytes = new byte[buffer.remaining()];
    buffer.get(bytes);
    return bytes;
  }

  private static void refused(String what, Call call) {
    try {
      call.run();
      print(what, "accepted");
    } catch (Exception why) {
      System.err.println(what + ": " + why);
      boolean isWrapped = why instanceof RemoteException;
      String name = isWrapped ? ((RemoteException) why).getClassName() : why.getClass().getName();
      print(what, name.substring(name.lastIndexOf('.') + 1));
    }
  }

  private static void print(String what, Object result) {
    System.out.println(what + ": " + result);
  }
}
