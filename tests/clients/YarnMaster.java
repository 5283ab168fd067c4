import java.io.File;
import java.net.InetSocketAddress;
import java.security.PrivilegedExceptionAction;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.ApplicationMasterProtocol;
import org.apache.hadoop.yarn.api.ContainerManagementProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateRequest;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterRequest;
import org.apache.hadoop.yarn.api.protocolrecords.StartContainerRequest;
import org.apache.hadoop.yarn.api.protocolrecords.StartContainersRequest;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.api.records.SerializedException;
import org.apache.hadoop.yarn.api.records.Token;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.NMProxy;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.ipc.YarnRPC;
import org.apache.hadoop.yarn.util.ConverterUtils;

/**
 * Acts for an application master on any YARN. The master that it submits only leaves its token file
 * in a folder that anybody can write.
 */
abstract class YarnMaster {
  static final YarnConfiguration CONF = new YarnConfiguration();
  static final Resource SMALL = Resource.newInstance(64, 1);
  /** For the whole program. */
  private static final int TIMEOUT_SECONDS = 180;

  static File folder;
  static YarnClient client;
  static ApplicationId application;
  static Credentials tokens;
  static ApplicationMasterProtocol scheduler;
  static Token nodeToken;
  /** Whether to send each request twice, as after a lost reply, and go by the second answer. */
  static boolean repeatsRequests;
  private static int responseId;

  static void submit(String openFolder) throws Exception {
    CompletableFuture.delayedExecutor(TIMEOUT_SECONDS, TimeUnit.SECONDS)
        .execute(() -> Runtime.getRuntime().halt(1));
    folder = new File(openFolder);
    client = YarnClient.createYarnClient();
    client.init(CONF);
    client.start();
    String copy = "cp $HADOOP_TOKEN_FILE_LOCATION " + folder + "/part; cd " + folder;
    application = client.submitApplication(submission(copy + "; mv part tokens; sleep 600"));
    tokens = Credentials.readTokenStorageFile(await("tokens"), CONF);
    scheduler = scheduler(tokens);
  }

  static void register() throws Exception {
    scheduler.registerApplicationMaster(RegisterApplicationMasterRequest.newInstance("h", 0, ""));
  }

  static ApplicationSubmissionContext submission(String command) throws Exception {
    var submission = client.createApplication().getApplicationSubmissionContext();
    submission.setAMContainerSpec(context(command));
    submission.setResource(SMALL);
    return submission;
  }

  static ContainerLaunchContext context(String command) {
    return ContainerLaunchContext.newInstance(null, null, List.of(command), null, null, null);
  }

  static ApplicationMasterProtocol scheduler(Credentials tokens) throws Exception {
    UserGroupInformation user = UserGroupInformation.createRemoteUser("root");
    user.addCredentials(tokens);
    PrivilegedExceptionAction<ApplicationMasterProtocol> connect =
        () -> ClientRMProxy.createRMProxy(CONF, ApplicationMasterProtocol.class);
    return user.doAs(connect);
  }

  static ContainerManagementProtocol node(Container container, Token token) {
    InetSocketAddress address = NetUtils.createSocketAddr(container.getNodeId().toString());
    UserGroupInformation user = UserGroupInformation.createRemoteUser("master");
    user.addToken(ConverterUtils.convertFromYarn(token, address));
    return NMProxy.createNMProxy(
        CONF, ContainerManagementProtocol.class, user, YarnRPC.create(CONF), address);
  }

  static List<ResourceRequest> ask(Resource size) {
    return List.of(ResourceRequest.newInstance(Priority.newInstance(1), "*", size, 1));
  }

  static AllocateRequest request(List<ResourceRequest> asks, List<ContainerId> releases) {
    return AllocateRequest.newInstance(responseId, 0, asks, releases, null);
  }

  static AllocateResponse allocate(List<ResourceRequest> asks, List<ContainerId> releases)
      throws Exception {
    AllocateRequest request = request(asks, releases);
    if (repeatsRequests) {
      scheduler.allocate(request);
    }
    AllocateResponse response = scheduler.allocate(request);
    responseId = response.getResponseId();
    response.getNMTokens().forEach(token -> nodeToken = token.getToken());
    return response;
  }

  static Container grant() throws Exception {
    List<Container> granted = allocate(ask(SMALL), List.of()).getAllocatedContainers();
    while (granted.isEmpty()) {
      Thread.sleep(5);
      granted = allocate(List.of(), List.of()).getAllocatedContainers();
    }
    return granted.get(0);
  }

  static void start(ContainerManagementProtocol node, Token token, ContainerLaunchContext context)
      throws Exception {
    var starts = List.of(StartContainerRequest.newInstance(context, token));
    var response = node.startContainers(StartContainersRequest.newInstance(starts));
    for (SerializedException failure : response.getFailedRequests().values()) {
      throw(Exception) failure.deSerialize();
    }
  }

  static Container run(ContainerLaunchContext context) throws Exception {
    Container container = grant();
    start(node(container, nodeToken), container.getContainerToken(), context);
    return container;
  }

  static Container startWaiting(String name, String prologue) throws Exception {
    String command = prologue + "touch " + folder + "/" + name + "; sleep 600 & wait";
    Container container = run(context(command));
    await(name);
    return container;
  }

  static int exitCode(Container container) throws Exception {
    return exitCode(container, List.of());
  }

  static int exitCode(Container container, List<ContainerId> releases) throws Exception {
    while (true) {
      Thread.sleep(20);
      for (var status : allocate(List.of(), releases).getCompletedContainersStatuses()) {
        if (status.getContainerId().equals(container.getId())) {
          return status.getExitStatus();
        }
      }
    }
  }

  static File await(String name) throws InterruptedException {
    File file = new File(folder, name);
    while (!file.exists()) {
      Thread.sleep(1);
    }
    return file;
  }
}
