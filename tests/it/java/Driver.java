import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.util.*;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.paimon.catalog.*;
import org.apache.paimon.data.*;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.fs.Path;
import org.apache.paimon.predicate.Predicate;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.schema.SchemaChange;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.paimon.table.Table;
import org.apache.paimon.table.sink.BatchTableCommit;
import org.apache.paimon.table.sink.BatchTableWrite;
import org.apache.paimon.table.sink.BatchWriteBuilder;
import org.apache.paimon.table.source.DataSplit;
import org.apache.paimon.table.source.Split;
import org.apache.paimon.types.*;

/**
 * Java Paimon behind a pipe. Each line of input is a request in JSON, as mod.rs builds it, and is
 * answered by one line: {"rows": [text]} or {"error": text}.
 */
public class Driver {
    private static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] arguments) throws Exception {
        var replies = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        // What a library prints must not be taken for a reply.
        System.setOut(System.err);
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = requests.readLine()) != null; ) {
            Map<String, Object> reply;
            try {
                reply = Map.of("rows", serve(JSON.readTree(line)));
            } catch (Exception | LinkageError failure) {
                var causes = new StringJoiner(": ");
                for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
                    causes.add(cause.toString());
                }
                reply = Map.of("error", causes.toString());
            }
            replies.println(JSON.writeValueAsString(reply));
        }
        System.exit(0);
    }

    private static List<String> serve(JsonNode request) throws Exception {
        var warehouse = new Path(request.get("warehouse").asText());
        var name = Identifier.create("default", request.get("table").asText());
        try (Catalog catalog = CatalogFactory.createCatalog(CatalogContext.create(warehouse))) {
            switch (request.get("verb").asText()) {
                case "create" -> {
                    catalog.createDatabase("default", true);
                    catalog.createTable(name, schema(request), false);
                }
                case "alter" -> catalog.alterTable(name, change(request.get("change")), false);
                case "write" -> write(open(catalog, name), request.get("rows"));
                case "compact" -> compact(open(catalog, name));
                case "read" -> {
                    return read(open(catalog, name), request.get("where"));
                }
                default -> throw new IllegalArgumentException("unknown request " + request);
            }
        }
        return List.of();
    }

    /** Flink and Spark copy a table before they use it, which is when its schema is validated. */
    private static Table open(Catalog catalog, Identifier name) throws Exception {
        return catalog.getTable(name).copy(Map.of());
    }

    private static Schema schema(JsonNode request) {
        var schema = Schema.newBuilder();
        for (JsonNode column : request.get("columns")) {
            schema.column(column.get(0).asText(), DataTypeJsonParser.parseDataType(column.get(1)));
        }
        for (JsonNode option : request.get("options")) {
            schema.option(option.get(0).asText(), option.get(1).asText());
        }
        return schema.build();
    }

    private static SchemaChange change(JsonNode words) {
        String column = words.get(1).asText();
        return switch (words.get(0).asText()) {
            case "add" -> SchemaChange.addColumn(column, DataTypeJsonParser.parseDataType(words.get(2)));
            case "retype" -> SchemaChange.updateColumnType(column, DataTypeJsonParser.parseDataType(words.get(2)));
            case "rename" -> SchemaChange.renameColumn(column, words.get(2).asText());
            case "drop" -> SchemaChange.dropColumn(column);
            default -> throw new IllegalArgumentException("unknown change " + words);
        };
    }

    private interface Writing {
        void into(BatchTableWrite writer) throws Exception;
    }

    private static void commit(Table table, Writing writing) throws Exception {
        BatchWriteBuilder builder = table.newBatchWriteBuilder();
        try (IOManager spill = IOManager.create(System.getProperty("java.io.tmpdir"));
                BatchTableWrite writer = builder.newWrite();
                BatchTableCommit commit = builder.newCommit()) {
            writer.withIOManager(spill);
            writing.into(writer);
            commit.commit(writer.prepareCommit());
        }
    }

    /** Each row is its kind, such as "+I", and an array of its values. */
    private static void write(Table table, JsonNode rows) throws Exception {
        commit(table, writer -> {
            for (JsonNode given : rows) {
                var row = (GenericRow) value(given.get(1), table.rowType());
                row.setRowKind(RowKind.fromShortString(given.get(0).asText()));
                writer.write(row);
            }
        });
    }

    private static void compact(Table table) throws Exception {
        commit(table, writer -> {
            for (Split split : table.newReadBuilder().newScan().plan().splits()) {
                writer.compact(((DataSplit) split).partition(), ((DataSplit) split).bucket(), true);
            }
        });
    }

    /** With `where`, a column's position and a value, Java skips buckets and files as it sees fit. */
    private static List<String> read(Table table, JsonNode where) throws Exception {
        RowType type = table.rowType();
        Predicate filter = where == null ? null : new PredicateBuilder(type)
                .equal(where.get(0).asInt(), value(where.get(1), type.getTypeAt(where.get(0).asInt())));
        var plan = table.newReadBuilder().withFilter(filter).newScan().plan();
        var rows = new ArrayList<String>();
        // The reader gets no filter, since that of 0.9 fails on one for a TINYINT in Parquet.
        table.newReadBuilder().newRead().createReader(plan).forEachRemaining(row -> {
            if (filter == null || filter.test(row)) {
                rows.add(String.join(" ", cells(row, type)));
            }
        });
        return rows;
    }

    /** A ROW is given as an array, and a MAP as an array of pairs. */
    private static Object value(JsonNode json, DataType type) {
        if (json.isNull()) {
            return null;
        }
        String text = json.asText();
        var places = IntStream.range(0, json.size());
        return switch (type.getTypeRoot()) {
            case BOOLEAN -> Boolean.valueOf(text);
            case TINYINT -> Byte.valueOf(text);
            case SMALLINT -> Short.valueOf(text);
            case INTEGER -> Integer.valueOf(text);
            case BIGINT -> Long.valueOf(text);
            case FLOAT -> Float.valueOf(text);
            case DOUBLE -> Double.valueOf(text);
            case DECIMAL -> Decimal.fromBigDecimal(
                    new BigDecimal(text), ((DecimalType) type).getPrecision(), ((DecimalType) type).getScale());
            case CHAR, VARCHAR -> BinaryString.fromString(text);
            case BINARY, VARBINARY -> HexFormat.of().parseHex(text);
            case DATE -> (int) LocalDate.parse(text).toEpochDay();
            case TIME_WITHOUT_TIME_ZONE -> (int) (LocalTime.parse(text).toNanoOfDay() / 1_000_000);
            case TIMESTAMP_WITHOUT_TIME_ZONE, TIMESTAMP_WITH_LOCAL_TIME_ZONE ->
                    Timestamp.fromLocalDateTime(LocalDateTime.parse(text.replace("Z", "")));
            case ARRAY -> new GenericArray(
                    places.mapToObj(i -> value(json.get(i), ((ArrayType) type).getElementType())).toArray());
            case ROW -> GenericRow.of(
                    places.mapToObj(i -> value(json.get(i), ((RowType) type).getTypeAt(i))).toArray());
            case MAP -> {
                var entries = new LinkedHashMap<>();
                json.forEach(pair -> entries.put(
                        value(pair.get(0), ((MapType) type).getKeyType()),
                        value(pair.get(1), ((MapType) type).getValueType())));
                yield new GenericMap(entries);
            }
            default -> throw new IllegalArgumentException("no value of the type " + type);
        };
    }

    /** Spells a value as Arrow prints it, so that the rows of both engines compare as text. */
    private static String text(Object value, DataType type) {
        if (value == null) {
            return "NULL";
        }
        return switch (type.getTypeRoot()) {
            case BINARY, VARBINARY -> HexFormat.of().formatHex((byte[]) value);
            case DATE -> LocalDate.ofEpochDay((int) value).toString();
            case TIME_WITHOUT_TIME_ZONE -> LocalTime.ofNanoOfDay((int) value * 1_000_000L).toString();
            case TIMESTAMP_WITH_LOCAL_TIME_ZONE -> value + "Z";
            case ARRAY -> cells((InternalArray) value, ((ArrayType) type).getElementType()).toString();
            case ROW -> labelled(((RowType) type).getFieldNames(), cells((InternalRow) value, (RowType) type));
            case MAP -> labelled(
                    cells(((InternalMap) value).keyArray(), ((MapType) type).getKeyType()),
                    cells(((InternalMap) value).valueArray(), ((MapType) type).getValueType()));
            default -> value.toString();
        };
    }

    private static List<String> cells(InternalRow row, RowType type) {
        return IntStream.range(0, type.getFieldCount())
                .mapToObj(i -> text(InternalRow.createFieldGetter(type.getTypeAt(i), i).getFieldOrNull(row), type.getTypeAt(i)))
                .toList();
    }

    private static List<String> cells(InternalArray array, DataType element) {
        var getter = InternalArray.createElementGetter(element);
        return IntStream.range(0, array.size()).mapToObj(i -> text(getter.getElementOrNull(array, i), element)).toList();
    }

    private static String labelled(List<String> labels, List<String> values) {
        return IntStream.range(0, labels.size())
                .mapToObj(i -> labels.get(i) + ": " + values.get(i))
                .collect(Collectors.joining(", ", "{", "}"));
    }
}
