import io.confluent.connect.avro.AvroConverter;
import io.confluent.kafka.schemaregistry.client.MockSchemaRegistryClient;
import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.io.PrintWriter;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.Converter;

/**
 * Runs a connector with the properties in the arguments, and writes what Kafka would get.
 *
 * <p>Each line of the file {@code records} has a topic, and then a key and a value in hex for each
 * of JSON with a schema, JSON without one, and Avro. Each Avro schema goes into a file of its id.
 */
public class Debezium {
    public static void main(String[] settings) throws Exception {
        var properties = new Properties();
        for (var setting : settings) {
            properties.setProperty(setting.split("=", 2)[0], setting.split("=", 2)[1]);
        }
        var registry = new MockSchemaRegistryClient();
        List<Converter> converters = List.of(
                new JsonConverter(), new JsonConverter(), new JsonConverter(), new JsonConverter(),
                new AvroConverter(registry), new AvroConverter(registry));
        for (int at = 0; at < converters.size(); at++) {
            converters.get(at).configure(
                    Map.of("schemas.enable", at < 2, "schema.registry.url", "mock://unused"), at % 2 == 0);
        }
        var out = new PrintWriter("records");
        DebeziumEngine.create(Connect.class).using(properties).notifying(event -> {
            SourceRecord record = event.value();
            var line = new StringBuilder(record.topic());
            for (int at = 0; at < converters.size(); at++) {
                byte[] bytes = at % 2 == 0
                        ? converters.get(at).fromConnectData(record.topic(), record.keySchema(), record.key())
                        : converters.get(at).fromConnectData(record.topic(), record.valueSchema(), record.value());
                line.append(' ').append(bytes == null ? "" : HexFormat.of().formatHex(bytes));
                if (at >= 4 && bytes != null) {
                    saveSchema(registry, ByteBuffer.wrap(bytes).getInt(1));
                }
            }
            out.println(line);
            out.flush();
        }).using((succeeded, message, error) -> {
            System.err.println(message);
            System.exit(1);
        }).build().run();
    }

    static void saveSchema(MockSchemaRegistryClient registry, int id) {
        try {
            Files.writeString(Path.of(id + ".avsc"), registry.getSchemaById(id).canonicalString());
        } catch (Exception error) {
            throw new IllegalStateException(error);
        }
    }
}
