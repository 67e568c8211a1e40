import javassist.ClassPool;
import javassist.CtClass;
import org.apache.beam.runners.flink.FlinkJobServerDriver;

/** Beam's Flink job server, listening on loopback only. */
public class LoopbackJobServer {
  private static final String NETTY = "org.apache.beam.vendor.grpc.v1p69p0.io.grpc.netty.";

  public static void main(String[] arguments) throws Exception {
    bindGrpcToLoopback();
    FlinkJobServerDriver.main(arguments);
  }

  /**
   * Beam opens its job, artifact and Fn API ports through forPort, which takes every interface, whatever
   * host it was given. They have no authentication and run any code, so that method is redefined before it loads.
   */
  private static void bindGrpcToLoopback() throws Exception {
    CtClass builder = ClassPool.getDefault().get(NETTY + "NettyServerBuilder");
    builder
        .getMethod("forPort", "(I)L" + builder.getName().replace('.', '/') + ";")
        .setBody("return forAddress(new java.net.InetSocketAddress(java.net.InetAddress.getLoopbackAddress(), $1));");
    builder.toClass(Class.forName(NETTY + "NegotiationType"));
  }
}
