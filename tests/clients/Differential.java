import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.net.URI;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Options;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.XAttrSetFlag;
import org.apache.hadoop.fs.permission.AclEntry;
import org.apache.hadoop.fs.permission.AclStatus;
import org.apache.hadoop.fs.permission.FsAction;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.ipc.RemoteException;

/**
 * Does the same random operations on the store and on a real HDFS, and fails if any two
 * outcomes differ. Its arguments are the store's URL, a folder for HDFS, a seed and a count.
 */
final class Differential {
  private static final List<String> USERS = List.of(System.getProperty("user.name"), "etl", "web");
  private static final int[] MODES = {0777, 0777, 0777, 01777, 0755, 0700, 0733, 0644};
  private static final List<String> SUBJECTS = List.of("user:etl", "user:web", "user:etl",
      "user:web", "group:g", "user:", "group:", "mask:", "other:");
  private static final List<String> XATTRS = List.of("user.a", "user.a", "user.b", "trusted.a");
  private static final int BLOCK = 1024;

  private interface Action {
    Object on(DistributedFileSystem fs) throws Exception;
  }

  private record Operation(String name, Action action) {}

  public static void main(String[] arguments) throws Exception {
    Configuration settings = new Configuration();
    settings.setInt("dfs.blocksize", BLOCK);
    settings.setInt("dfs.namenode.fs-limits.min-block-size", 0);
    settings.setInt("dfs.heartbeat.interval", 1);
    settings.set("dfs.client.block.write.replace-datanode-on-failure.policy", "NEVER");
    settings.set(
        "fs.permissions.umask-mode", Long.parseLong(arguments[2]) % 2 == 0 ? "002" : "000");
    MiniDFSCluster real = new MiniDFSCluster.Builder(settings, new File(arguments[1])).build();
    FileSystem[][] clients = new FileSystem[USERS.size()][];
    for (int user = 0; user < clients.length; user++) {
      clients[user] = new FileSystem[] {FileSystem.get(real.getURI(), settings, USERS.get(user)),
          FileSystem.get(URI.create(arguments[0]), settings, USERS.get(user))};
    }
    for (FileSystem fs : clients[0]) {
      fs.setPermission(new Path("/"), new FsPermission(0777));
    }

    Random random = new Random(Long.parseLong(arguments[2]));
    int differences = 0;
    Map<String, Integer> seen = new TreeMap<>();
    for (int step = 0; step < Integer.parseInt(arguments[3]); step++) {
      int user = random.nextInt(clients.length);
      int kind = random.nextInt(33);
      Path path = path(random, kind < 3 ? "aaabbbf" : "ffffgggab");
      Path other = random.nextBoolean() ? path(random, "fgab") : new Path(path.getParent(), "g");
      Operation operation = choose(kind, random, path, other);
      String expected = outcome(operation, clients[user][0]);
      String found = outcome(operation, clients[user][1]);
      if (!expected.equals(found)) {
        System.out.printf("step %d, %s: %s %s (%s)%n  HDFS:  %s%n  store: %s%n", step,
            USERS.get(user), operation.name, path, other, expected, found);
        // After two errors they are still alike, and there may be more to learn.
        if (++differences > 20 || expected.startsWith("= ") || found.startsWith("= ")) {
          break;
        }
      }
      seen.merge(found.startsWith("= ") ? operation.name : found, 1, Integer::sum);
    }
    seen.forEach((what, count) -> System.out.println(count + " " + what));
    System.exit(differences);
  }

  /** Mostly a and b are directories, and f and g files, so that most operations get somewhere. */
  private static Path path(Random random, String lastNames) {
    String path = "";
    for (int depth = random.nextInt(3); depth > 0; depth--) {
      path += "/"
          + "aaaaabbbbf".charAt(random.nextInt(10));
    }
    return new Path(path + "/" + lastNames.charAt(random.nextInt(lastNames.length())));
  }

  private static Operation choose(int kind, Random random, Path path, Path other) {
    byte[] data = new byte[random.nextInt(4) == 0 ? BLOCK : random.nextInt(3 * BLOCK)];
    random.nextBytes(data);
    boolean flag = random.nextBoolean();
    short replicas = (short) (1 + random.nextInt(3));
    FsPermission mode = new FsPermission(MODES[random.nextInt(MODES.length)]);
    String owner = USERS.get(random.nextInt(USERS.size()));
    return switch (kind) {
      case 0, 1 -> new Operation("mkdirs", fs -> fs.mkdirs(path, mode));
      case 2 -> new Operation("mkdir", fs -> fs.mkdir(path, mode));
      case 3, 4, 10 -> new Operation("create", fs -> write(fs.create(path, flag), data));
      case 5 ->
        new Operation("createNonRecursive",
            fs -> write(fs.createNonRecursive(path, flag, 4096, replicas, BLOCK, null), data));
      case 6 -> new Operation("append", fs -> write(fs.append(path), data));
      case 7 -> new Operation("rename", fs -> fs.rename(path, other));
      case 8 -> new Operation("rename2", done(fs -> rename(fs, path, other, flag)));
      case 9 -> new Operation("delete", fs -> fs.delete(path, flag));
      case 11 -> new Operation("status", fs -> describe(fs.getFileStatus(path)));
      case 12 ->
        new Operation("list", fs -> Arrays.stream(fs.listStatus(path)).map(it -> describe(it)).toList());
      case 13 -> new Operation("read", fs -> read(fs, path));
      case 14 -> new Operation("chmod", done(fs -> fs.setPermission(path, mode)));
      case 15 -> new Operation("chown", done(fs -> fs.setOwner(path, owner, flag ? "g" : null)));
      case 16 -> new Operation("setReplication", fs -> fs.setReplication(path, replicas));
      case 17 -> new Operation("truncate", fs -> truncate(fs, path, data.length));
      case 18 -> new Operation("summary", fs -> fs.getContentSummary(path).toString(true));
      case 19 -> new Operation("checksum", fs -> fs.getFileChecksum(path));
      case 20 -> new Operation("concat", done(fs -> fs.concat(path, new Path[] {other})));
      case 21 -> new Operation("setTimes", done(fs -> fs.setTimes(path, data.length, -1)));
      default -> onAttributes(random, flag ? path : path.getParent()).get(kind - 22);
    };
  }

  private static List<Operation> onAttributes(Random random, Path path) {
    List<AclEntry> some = entries(random, true);
    List<AclEntry> named = entries(random, false);
    List<AclEntry> base = AclEntry.parseAclSpec("user::rwx,group::rwx,other::rwx", true);
    List<AclEntry> whole = distinct(Stream.concat(some.stream(), base.stream()).toList());
    String name = XATTRS.get(random.nextInt(XATTRS.size()));
    byte[] value = new byte[random.nextInt(3)];
    random.nextBytes(value);
    boolean flag = random.nextBoolean();
    EnumSet<XAttrSetFlag> flags = flag ? EnumSet.allOf(XAttrSetFlag.class)
                                       : EnumSet.of(XAttrSetFlag.values()[random.nextInt(2)]);
    return List.of(new Operation("modifyAcl", done(fs -> fs.modifyAclEntries(path, some))),
        new Operation("setAcl", done(fs -> fs.setAcl(path, whole))),
        new Operation("removeAclEntries", done(fs -> fs.removeAclEntries(path, named))),
        new Operation("removeAcl", done(fs -> fs.removeAcl(path))),
        new Operation("removeDefaultAcl", done(fs -> fs.removeDefaultAcl(path))),
        new Operation("getAcl", fs -> describe(fs.getAclStatus(path))),
        new Operation("setXAttr", done(fs -> fs.setXAttr(path, name, value, flags))),
        new Operation("removeXAttr", done(fs -> fs.removeXAttr(path, name))),
        new Operation("getXAttr", fs -> Arrays.toString(fs.getXAttr(path, name))),
        new Operation("listXAttrs", fs -> new TreeSet<>(fs.listXAttrs(path))),
        new Operation("getXAttrs", fs -> describe(fs.getXAttrs(path))));
  }

  private static List<AclEntry> entries(Random random, boolean withPermissions) {
    List<AclEntry> entries = new ArrayList<>();
    for (int count = random.nextInt(3); count >= 0; count--) {
      String scope = random.nextInt(3) == 0 ? "default:" : "";
      String subject = SUBJECTS.get(random.nextInt(SUBJECTS.size()));
      String bits =
          ":" + (random.nextBoolean() ? "rwx" : FsAction.values()[random.nextInt(8)].SYMBOL);
      entries.add(
          AclEntry.parseAclEntry(scope + subject + (withPermissions ? bits : ""), withPermissions));
    }
    return distinct(entries);
  }

  /** The store refuses a list that has an entry twice. HDFS takes some, and then picks either. */
  private static List<AclEntry> distinct(List<AclEntry> entries) {
    Map<String, AclEntry> byName = new TreeMap<>();
    entries.forEach(
        it -> byName.putIfAbsent(it.getScope() + ":" + it.getType() + it.getName(), it));
    return new ArrayList<>(byName.values());
  }

  private interface Effect {
    void on(DistributedFileSystem fs) throws IOException;
  }

  private static Action done(Effect effect) {
    return fs -> {
      effect.on(fs);
      return "done";
    };
  }

  /** In a sticky directory, HDFS lets a rename replace another user's file. The store does not. */
  private static void rename(DistributedFileSystem fs, Path from, Path to, boolean replaces)
      throws IOException {
    boolean isSticky;
    try {
      isSticky = fs.getFileStatus(to.getParent()).getPermission().getStickyBit();
    } catch (IOException unknown) {
      isSticky = false;
    }
    fs.rename(from, to, replaces && !isSticky ? Options.Rename.OVERWRITE : Options.Rename.NONE);
  }

  private static int write(OutputStream file, byte[] data) throws IOException {
    try (file) {
      file.write(data);
    }
    return data.length;
  }

  private static int read(FileSystem fs, Path path) throws IOException {
    try (var file = fs.open(path)) {
      return Arrays.hashCode(file.readAllBytes());
    }
  }

  private static boolean truncate(DistributedFileSystem fs, Path path, int length)
      throws Exception {
    boolean atOnce = fs.truncate(path, length);
    while (!fs.isFileClosed(path)) {
      Thread.sleep(20);
    }
    return atOnce;
  }

  private static String describe(FileStatus status) {
    return List
        .of(status.getPath().toUri().getPath(), status.isDirectory(), status.getLen(),
            status.getReplication(), status.getBlockSize(), status.getPermission(),
            status.getOwner(), status.getGroup(), status.hasAcl())
        .toString();
  }

  private static String describe(AclStatus status) {
    return status + " " + status.getPermission();
  }

  private static String describe(Map<String, byte[]> xattrs) {
    Map<String, String> sorted = new TreeMap<>();
    xattrs.forEach((name, value) -> sorted.put(name, Arrays.toString(value)));
    return sorted.toString();
  }

  private static String outcome(Operation operation, FileSystem fs) {
    try {
      return "= " + operation.action.on((DistributedFileSystem) fs);
    } catch (RemoteException remote) {
      return remote.getClassName();
    } catch (Exception local) {
      return local.getClass().getName();
    }
  }
}
