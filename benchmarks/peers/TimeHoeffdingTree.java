import com.yahoo.labs.samoa.instances.Attribute;
import com.yahoo.labs.samoa.instances.DenseInstance;
import com.yahoo.labs.samoa.instances.Instance;
import com.yahoo.labs.samoa.instances.Instances;
import com.yahoo.labs.samoa.instances.InstancesHeader;
import java.io.IOException;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import moa.classifiers.trees.HoeffdingTree;

/**
 * Times MOA's HoeffdingTree, with its defaults, on rows that are already in memory. Prints seconds and accuracy.
 *
 * <p>Arguments: binary columns, numeric columns, training rows, test rows. Rows are little-endian floats, class last.
 */
public class TimeHoeffdingTree {
    public static void main(String[] arguments) throws IOException {
        int binary = Integer.parseInt(arguments[0]);
        int columns = binary + Integer.parseInt(arguments[1]);
        List<Attribute> attributes = new ArrayList<>();
        for (int column = 0; column <= columns; column++) {
            boolean isNominal = column < binary || column == columns;
            attributes.add(isNominal ? new Attribute("x" + column, List.of("0", "1")) : new Attribute("x" + column));
        }
        InstancesHeader header = new InstancesHeader(new Instances("rows", attributes, 0));
        header.setClassIndex(columns);
        List<Instance> training = read(arguments[2], header);
        List<Instance> test = read(arguments[3], header);

        HoeffdingTree tree = new HoeffdingTree();
        tree.setModelContext(header);
        tree.prepareForUse();
        long started = System.nanoTime();
        training.forEach(tree::trainOnInstance);
        double seconds = (System.nanoTime() - started) / 1e9;
        System.out.println(seconds + " " + (double) test.stream().filter(tree::correctlyClassifies).count() / test.size());
    }

    private static List<Instance> read(String path, InstancesHeader header) throws IOException {
        List<Instance> rows = new ArrayList<>();
        try (FileChannel file = FileChannel.open(Path.of(path))) {
            FloatBuffer cells =
                    file.map(FileChannel.MapMode.READ_ONLY, 0, file.size()).order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer();
            while (cells.hasRemaining()) {
                double[] values = new double[header.numAttributes()];
                for (int column = 0; column < values.length; column++) {
                    values[column] = cells.get();
                }
                Instance row = new DenseInstance(1, values);
                row.setDataset(header);
                rows.add(row);
            }
        }
        return rows;
    }
}
