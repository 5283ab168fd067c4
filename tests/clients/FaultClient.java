import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.URI;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.TreeSet;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.BlockMissingException;
import org.apache.hadoop.hdfs.DistributedFileSystem;

/**
 * Works on the store while a test harms it, and remembers what has been acknowledged.
 *
 * <p>It takes these lines, and answers each with one. For `check` that has the bytes and changes
 * that have been acknowledged so far, and the operations that have failed.
 *
 * <ul>
 *   <li>`run` starts the work, and `stop` ends it.
 *   <li>`check` compares the store with the memory.
 *   <li>`abandon` leaves open files that are flushed, and `sync` leaves ones that are synced.
 *   <li>`peek` reads the last of those while they are still open.
 *   <li>`mark` says that a backup is taken, and `rollback` that it has been restored.
 * </ul>
 *
 * <p>Its arguments are the store's URL and a seed.
 */
final class FaultClient {
  private static final int MOST_FILES = 5;
  private static final int LONGEST = 1 << 20;
  private static volatile boolean isRunning;

  /**
   * What must be true of a file or a directory. While an operation is in doubt, there is leeway.
   */
  private static final class Entry {
    /** It has exactly one of these names, or none if it may be absent. */
    final List<String> names = new ArrayList<>();
    boolean mayBeAbsent = true;
    boolean isDirectory;
    long seed;
    int least;
    int most;
    /** What it was at the last backup, if anything. */
    Entry saved;
    /**
     * In a backup: it has been deleted since, so a restore may bring it back without its blocks.
     */
    boolean isDeleted;

    Entry save() {
      saved = new Entry();
      saved.names.addAll(names);
      saved.mayBeAbsent = mayBeAbsent;
      saved.isDirectory = isDirectory;
      saved.seed = seed;
      saved.least = least;
      saved.most = most;
      return saved;
    }

    byte[] bytes(int length) {
      byte[] all = new byte[LONGEST];
      new Random(seed).nextBytes(all);
      return Arrays.copyOf(all, length);
    }
  }

  private final Path home;
  private final Random random;
  private final List<Entry> entries = new ArrayList<>();
  private List<Entry> backup;
  private int serial;
  private long bytes;
  private long changes;
  private long failures;

  private FaultClient(int number, long seed) {
    home = new Path("/worker-" + number);
    random = new Random(seed * 100 + number);
  }

  public static void main(String[] arguments) throws Exception {
    List<FaultClient> workers = new ArrayList<>();
    for (int number = 0; number < 3; number++) {
      workers.add(new FaultClient(number, Long.parseLong(arguments[1])));
    }
    BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
    DistributedFileSystem checker = connect(arguments[0]);
    for (FaultClient worker : workers) {
      checker.mkdirs(worker.home);
    }
    List<Thread> threads = new ArrayList<>();
    for (String command = commands.readLine(); command != null; command = commands.readLine()) {
      long[] totals = new long[3];
      isRunning = command.equals("run");
      for (Thread thread : threads) {
        thread.join();
      }
      threads.clear();
      if (List.of("check", "peek").contains(command)) {
        dropStaleConnection(checker);
      }
      for (FaultClient worker : workers) {
        if (isRunning) {
          DistributedFileSystem own = connect(arguments[0]);
          threads.add(new Thread(() -> worker.work(own)));
        } else if (command.equals("abandon") || command.equals("sync")) {
          worker.abandon(connect(arguments[0]), command.equals("sync"));
        } else if (command.equals("peek")) {
          worker.peek(checker);
        } else if (command.equals("mark")) {
          worker.backup = worker.entries.stream().map(Entry::save).toList();
        } else if (command.equals("rollback")) {
          worker.rollBack(arguments[0]);
        } else if (command.equals("check")) {
          worker.check(checker);
          totals[0] += worker.bytes;
          totals[1] += worker.changes;
          totals[2] += worker.failures;
        }
      }
      threads.forEach(Thread::start);
      System.out.println(totals[0] + " " + totals[1] + " " + totals[2]);
    }
    System.exit(0);
  }

  private static DistributedFileSystem connect(String url) throws IOException {
    return connect(url, new Configuration());
  }

  private static DistributedFileSystem connect(String url, Configuration settings)
      throws IOException {
    settings.setInt("dfs.blocksize", 256 << 10);
    settings.setInt("dfs.client.socket-timeout", 3000);
    settings.setInt("ipc.client.connect.max.retries", 1);
    settings.setBoolean("dfs.client.block.write.replace-datanode-on-failure.best-effort", true);
    return (DistributedFileSystem) FileSystem.newInstance(URI.create(url), settings);
  }

  /** If the name node has ended while no call was under way, only the next call finds that out. */
  private static void dropStaleConnection(DistributedFileSystem fs) throws IOException {
    try {
      fs.getStatus();
    } catch (IOException stale) {
      fs.getStatus();
    }
  }

  /** After a failure it does no more, as a client that has crashed. */
  private void work(DistributedFileSystem fs) {
    try {
      while (isRunning) {
        step(fs);
        changes++;
      }
    } catch (IOException failure) {
      failures++;
    }
    fs.getClient().closeAllFilesBeingWritten(true);
    try {
      fs.close();
    } catch (IOException failure) {
      failures++;
    }
  }

  private void step(DistributedFileSystem fs) throws IOException {
    int choice = entries.isEmpty() ? 0 : random.nextInt(6);
    if (choice < 3 && entries.size() < MOST_FILES) {
      add(fs, choice == 2);
      return;
    }
    Entry entry = entries.get(random.nextInt(entries.size()));
    Path path = new Path(home, entry.names.get(0));
    if (choice == 3 && !entry.isDirectory) {
      if (entry.saved != null) {
        entry.saved.most = LONGEST;
      }
      write(fs.append(path), entry);
    } else if (choice == 4) {
      entry.names.add("n" + serial++);
      require(fs.rename(path, new Path(home, entry.names.get(1))), "cannot rename " + path);
      entry.names.remove(0);
    } else {
      if (entry.saved != null) {
        entry.saved.isDeleted = true;
      }
      entry.mayBeAbsent = true;
      require(fs.delete(path, true), "cannot delete " + path);
      entries.remove(entry);
    }
  }

  private void abandon(DistributedFileSystem fs, boolean syncs) throws IOException {
    Entry entry = remember(false);
    FSDataOutputStream file = fs.create(new Path(home, entry.names.get(0)), false);
    entry.mayBeAbsent = false;
    entry.most = 1001;
    file.write(entry.bytes(entry.most));
    if (syncs) {
      file.hsync();
      acknowledge(entry);
    } else {
      file.hflush();
    }
    fs.getClient().closeAllFilesBeingWritten(true);
    fs.close();
  }

  private void peek(DistributedFileSystem fs) throws IOException {
    Entry entry = entries.get(entries.size() - 1);
    Path path = new Path(home, entry.names.get(0));
    require(!fs.isFileClosed(path), path + " is closed");
    compare(fs, path, entry);
  }

  /**
   * A file that has lost blocks may fail to be read, but gives no wrong byte. It is then
   * deleted.
   */
  private void rollBack(String url) throws IOException {
    Configuration quickRetries = new Configuration();
    quickRetries.setInt("dfs.client.retry.window.base", 1);
    entries.clear();
    try (DistributedFileSystem fs = connect(url, quickRetries)) {
      dropStaleConnection(fs);
      for (Entry entry : backup) {
        if (!entry.isDeleted || entry.isDirectory) {
          entries.add(entry);
          continue;
        }
        Path path = new Path(home, entry.names.get(0));
        ByteArrayOutputStream found = new ByteArrayOutputStream();
        try (var file = fs.open(path)) {
          file.transferTo(found);
          require(found.size() == entry.least, path + " has " + found.size() + " bytes");
        } catch (BlockMissingException lost) {
          failures++;
        }
        require(Arrays.equals(found.toByteArray(), entry.bytes(found.size())),
            path + " has the wrong bytes after a restore");
        require(fs.delete(path, false), "cannot delete " + path);
      }
    }
  }

  private Entry remember(boolean isDirectory) {
    Entry entry = new Entry();
    entry.names.add("n" + serial++);
    entry.isDirectory = isDirectory;
    entry.seed = random.nextLong();
    entries.add(entry);
    return entry;
  }

  private void add(DistributedFileSystem fs, boolean isDirectory) throws IOException {
    Entry entry = remember(isDirectory);
    Path path = new Path(home, entry.names.get(0));
    if (isDirectory) {
      require(fs.mkdirs(path), "cannot make " + path);
      entry.mayBeAbsent = false;
    } else {
      FSDataOutputStream file = fs.create(path, false);
      entry.mayBeAbsent = false;
      write(file, entry);
    }
  }

  private void write(FSDataOutputStream file, Entry entry) throws IOException {
    byte[] all = entry.bytes(LONGEST);
    for (int pieces = random.nextInt(12); pieces > 0; pieces--) {
      int from = entry.most;
      entry.most = Math.min(LONGEST, from + random.nextInt(random.nextBoolean() ? 700 : 150_000));
      file.write(all, from, entry.most - from);
      if (random.nextBoolean()) {
        file.hsync();
        acknowledge(entry);
      } else if (random.nextBoolean()) {
        file.hflush();
      }
    }
    file.close();
    acknowledge(entry);
  }

  private void acknowledge(Entry entry) {
    bytes += entry.most - entry.least;
    entry.least = entry.most;
  }

  /** Whatever was in doubt is afterwards as it has been found. */
  private void check(DistributedFileSystem fs) throws Exception {
    Set<String> unexplained = new TreeSet<>();
    for (FileStatus status : fs.listStatus(home)) {
      unexplained.add(status.getPath().getName());
    }
    for (Entry entry : List.copyOf(entries)) {
      String what = home + " " + entry.names;
      entry.names.removeIf(name -> !unexplained.remove(name));
      require(entry.names.size() == 1 || (entry.names.isEmpty() && entry.mayBeAbsent),
          what + " is now " + entry.names);
      entry.mayBeAbsent = false;
      if (entry.names.isEmpty()) {
        entries.remove(entry);
      } else if (!entry.isDirectory) {
        checkBytes(fs, new Path(home, entry.names.get(0)), entry);
      }
    }
    require(unexplained.isEmpty(), home + " has " + unexplained + " again");
  }

  private static void checkBytes(DistributedFileSystem fs, Path path, Entry entry)
      throws Exception {
    for (int tries = 0; !fs.recoverLease(path); tries++) {
      require(tries < 1200, path + " is not recovered");
      Thread.sleep(50);
    }
    compare(fs, path, entry);
  }

  private static void compare(FileSystem fs, Path path, Entry entry) throws IOException {
    try (var file = fs.open(path)) {
      byte[] found = file.readAllBytes();
      require(entry.least <= found.length && found.length <= entry.most,
          path + " has " + found.length + " bytes, not " + entry.least + " to " + entry.most);
      require(Arrays.equals(found, entry.bytes(found.length)), path + " has the wrong bytes");
      entry.least = entry.most = found.length;
    }
  }

  private static void require(boolean holds, String otherwise) {
    if (!holds) {
      System.err.println(otherwise);
      Runtime.getRuntime().halt(1);
    }
  }
}
