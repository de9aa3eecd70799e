import java.io.File;
import java.net.InetAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.util.concurrent.FutureTask;
import javax.net.ssl.*;

/**
 * Each argument is a directory with keystore.p12, truststore.p12 and password. The first serves,
 * and each of the others connects to it with mutual TLS. A line says what each side saw.
 */
public class Handshake {
    static SSLContext context(String dir) throws Exception {
        char[] password = Files.readString(Path.of(dir, "password")).toCharArray();
        var keys = KeyManagerFactory.getInstance("PKIX");
        keys.init(KeyStore.getInstance(new File(dir, "keystore.p12"), password), password);
        var trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(KeyStore.getInstance(new File(dir, "truststore.p12"), password));
        var context = SSLContext.getInstance("TLS");
        context.init(keys.getKeyManagers(), trust.getTrustManagers(), null);
        return context;
    }

    static String peer(SSLSocket socket) throws Exception {
        try (socket) {
            socket.getOutputStream().write(1);
            socket.getInputStream().read();
            var session = socket.getSession();
            return session.getPeerPrincipal().getName() + "/" + session.getPeerCertificates().length;
        }
    }

    public static void main(String[] dirs) throws Exception {
        var loopback = InetAddress.getLoopbackAddress();
        var server = (SSLServerSocket) context(dirs[0]).getServerSocketFactory().createServerSocket(0, 1, loopback);
        server.setNeedClientAuth(true);
        for (int i = 1; i < dirs.length; i++) {
            var accepted = new FutureTask<>(() -> peer((SSLSocket) server.accept()));
            var thread = new Thread(accepted);
            thread.setDaemon(true);
            thread.start();
            var seen = peer((SSLSocket) context(dirs[i]).getSocketFactory().createSocket(loopback, server.getLocalPort()));
            System.out.println(accepted.get() + " reached " + seen);
        }
    }
}
