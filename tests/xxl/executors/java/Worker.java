import com.xxl.job.core.context.XxlJobHelper;
import com.xxl.job.core.executor.impl.XxlJobSimpleExecutor;
import com.xxl.job.core.handler.annotation.XxlJob;
import java.util.List;

/** Arguments: the admin's URL, the app, the port and the token. */
public class Worker {
    @XxlJob("echo")
    public void echo() {
        XxlJobHelper.handleSuccess(
                XxlJobHelper.getJobParam()
                        + " " + XxlJobHelper.getShardIndex()
                        + "/" + XxlJobHelper.getShardTotal());
    }

    @XxlJob("fail")
    public void fail() {
        XxlJobHelper.log("about to fail");
        throw new IllegalStateException("out of stock");
    }

    @XxlJob("nap")
    public void nap() throws InterruptedException {
        XxlJobHelper.log("napping");
        Thread.sleep(Long.parseLong(XxlJobHelper.getJobParam()));
        XxlJobHelper.handleSuccess("slept " + XxlJobHelper.getJobParam());
    }

    public static void main(String[] arguments) throws InterruptedException {
        XxlJobSimpleExecutor executor = new XxlJobSimpleExecutor();
        executor.setAdminAddresses(arguments[0]);
        executor.setAppname(arguments[1]);
        // This only sets the address that it registers: it listens on every interface.
        executor.setIp("127.0.0.1");
        executor.setPort(Integer.parseInt(arguments[2]));
        executor.setAccessToken(arguments[3]);
        executor.setLogPath("logs");
        executor.setXxlJobBeanList(List.of(new Worker()));
        executor.start();
        Thread.currentThread().join();
    }
}
