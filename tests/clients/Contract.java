import java.io.IOException;
import java.net.URI;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.contract.*;

/**
 * Points Hadoop's contract tests, with HDFS's own options, at the store in the property `store`.
 */
final class Contract extends AbstractFSContract {
  Contract(Configuration settings) {
    super(settings);
    addConfResource("contract/hdfs.xml");
    // As in Hadoop's own run, so that small files have several blocks.
    settings.setInt("dfs.blocksize", AbstractFSContractTestBase.TEST_FILE_LEN);
  }

  @Override
  public FileSystem getTestFileSystem() throws IOException {
    return FileSystem.get(URI.create(System.getProperty("store")), getConf());
  }

  @Override
  public String getScheme() {
    return "hdfs";
  }

  @Override
  public Path getTestPath() {
    return new Path("/test");
  }

  static final class AppendTest extends AbstractContractAppendTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class ConcatTest extends AbstractContractConcatTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class ContentSummaryTest extends AbstractContractContentSummaryTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class CreateTest extends AbstractContractCreateTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class DeleteTest extends AbstractContractDeleteTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class GetFileStatusTest extends AbstractContractGetFileStatusTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class LeaseRecoveryTest extends AbstractContractLeaseRecoveryTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class MkdirTest extends AbstractContractMkdirTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class OpenTest extends AbstractContractOpenTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class RenameTest extends AbstractContractRenameTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class RootDirectoryTest extends AbstractContractRootDirectoryTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class SafeModeTest extends AbstractContractSafeModeTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class SeekTest extends AbstractContractSeekTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class SetTimesTest extends AbstractContractSetTimesTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }

  static final class UnbufferTest extends AbstractContractUnbufferTest {
    @Override
    protected AbstractFSContract createContract(Configuration settings) {
      return new Contract(settings);
    }
  }
}
