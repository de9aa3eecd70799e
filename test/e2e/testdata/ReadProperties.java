import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;

/**
 * Reads properties files, one to a line of standard input, in base64. For each it
 * prints a line of its keys and values in turn, each in base64 and followed by a comma.
 */
public class ReadProperties {
    public static void main(String[] args) throws IOException {
        var out = new PrintWriter(System.out);
        var in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; out.println()) {
            byte[] file = Base64.getDecoder().decode(line);
            Properties fromStream = new Properties(), fromReader = new Properties();
            fromStream.load(new ByteArrayInputStream(file));
            fromReader.load(new StringReader(new String(file, StandardCharsets.UTF_8)));
            if (!fromStream.equals(fromReader)) {
                throw new IOException("ISO 8859-1 and UTF-8 disagree on " + line);
            }
            for (String key : fromStream.stringPropertyNames()) {
                out.print(encode(key) + "," + encode(fromStream.getProperty(key)) + ",");
            }
        }
        out.flush();
    }

    static String encode(String text) {
        return Base64.getEncoder().encodeToString(text.getBytes(StandardCharsets.UTF_8));
    }
}
