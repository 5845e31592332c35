import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.StringReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.nd4j.autodiff.samediff.SDVariable;
import org.nd4j.autodiff.samediff.SameDiff;
import org.nd4j.autodiff.samediff.VariableType;
import org.nd4j.imports.graphmapper.tf.TFGraphMapper;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.samediff.frameworkimport.tensorflow.importer.TensorflowFrameworkImporter;
import org.nd4j.shade.jackson.databind.JsonNode;
import org.nd4j.shade.jackson.databind.ObjectMapper;

/**
 * Does one job in real ND4J for each line of JSON, in its argument or else on standard input, and answers each with a
 * line that starts with ANSWER.
 *
 * <p>An array is a flat .npy file of float64 or int64, with its shape and type beside it in the JSON, because ND4J's
 * own .npy code does not keep scalars, empty arrays and the smaller types.
 */
public class Driver {
    static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] args) throws Exception {
        PrintStream answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        BufferedReader jobs = new BufferedReader(
                args.length > 0 ? new StringReader(args[0]) : new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = jobs.readLine()) != null; ) {
            Object answer;
            try {
                JsonNode job = JSON.readTree(line);
                answer = job.has("tensorflow") ? convert(job) : run(job);
            } catch (Throwable error) {
                List<String> causes = new ArrayList<>();
                for (Throwable cause = error; cause != null; cause = cause.getCause()) {
                    causes.add(cause + " at " + Arrays.stream(cause.getStackTrace()).findFirst().orElse(null));
                }
                answer = Map.of("error", String.join("\n", causes));
            }
            answers.println("\nANSWER " + JSON.writeValueAsString(answer));
        }
        System.exit(0);
    }

    static Object convert(JsonNode job) throws Exception {
        String source = job.get("tensorflow").asText();
        SameDiff graph = job.get("legacy").asBoolean()
                ? TFGraphMapper.importGraph(new File(source))
                : new TensorflowFrameworkImporter().runImport(source, Collections.emptyMap(), false);
        graph.asFlatFile(new File(job.get("model").asText()));
        return Map.of();
    }

    static Object run(JsonNode job) throws Exception {
        SameDiff graph = SameDiff.fromFlatFile(new File(job.get("model").asText()));
        Map<String, INDArray> inputs = new HashMap<>();
        for (JsonNode input : job.get("inputs")) {
            inputs.put(input.get("name").asText(), read(input));
        }
        String[] names = JSON.treeToValue(job.get("outputs"), String[].class);
        Map<String, INDArray> results = graph.output(inputs, names);
        List<Double> seconds = new ArrayList<>();
        while (seconds.size() < job.get("repeats").asInt()) {
            long start = System.nanoTime();
            results = graph.output(inputs, names);
            seconds.add((System.nanoTime() - start) / 1e9);
        }
        List<Object> outputs = new ArrayList<>();
        for (String name : names) {
            outputs.add(write(results.get(name), new File(job.get("folder").asText(), outputs.size() + ".npy")));
        }
        List<String> trainable = new ArrayList<>();
        for (SDVariable variable : graph.variables()) {
            if (variable.getVariableType() == VariableType.VARIABLE) {
                trainable.add(variable.name());
            }
        }
        return Map.of("outputs", outputs, "seconds", seconds, "trainable", trainable);
    }

    static INDArray read(JsonNode input) throws Exception {
        long[] shape = JSON.treeToValue(input.get("shape"), long[].class);
        DataType type = DataType.valueOf(input.get("type").asText());
        if (Arrays.stream(shape).anyMatch(size -> size == 0)) {
            return Nd4j.create(type, shape);
        }
        return Nd4j.createFromNpyFile(new File(input.get("file").asText())).castTo(type).dup().reshape(shape);
    }

    static Object write(INDArray array, File file) throws Exception {
        if (!array.isEmpty()) {
            DataType wide = array.dataType().isFPType() ? DataType.DOUBLE : DataType.INT64;
            Nd4j.writeAsNumpy(array.castTo(wide).dup('c').reshape(new long[] {array.length()}), file);
        }
        String path = array.isEmpty() ? "" : file.getPath();
        return Map.of("shape", array.shape(), "type", array.dataType().name(), "file", path);
    }
}
