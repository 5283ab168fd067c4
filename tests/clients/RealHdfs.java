import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** Runs HDFS itself in a folder until it is killed, and writes its URL to a file once it serves. */
public final class RealHdfs {
  public static void main(String[] arguments) throws Exception {
    var folder = new File(arguments[0]).getAbsoluteFile();
    var hdfs = new MiniDFSCluster.Builder(new Configuration(), folder).numDataNodes(2).build();
    var draft =
        Files.writeString(Path.of("url.draft"), "hdfs://127.0.0.1:" + hdfs.getNameNodePort());
    Files.move(draft, Path.of(arguments[1]));
    Thread.currentThread().join();
  }
}
