import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Timer;
import java.util.TimerTask;
import weka.classifiers.trees.J48;
import weka.core.Instance;
import weka.core.Instances;

/**
 * Runs Weka's J48 once for each line of standard input: an ARFF file whose last column is the class, then J48's
 * options, separated by tabs. Beside the file it writes FILE.tree, as Weka prints it, FILE.scores, the class
 * probabilities of each row, and FILE.seconds, the time that buildClassifier took. It exits 124 if that passes the
 * seconds in the system property "patience".
 */
public class RunJ48 {
    public static void main(String[] arguments) throws Exception {
        BufferedReader jobs = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String job = jobs.readLine(); job != null; job = jobs.readLine()) {
            String[] fields = job.split("\t");
            run(fields[0], Arrays.copyOfRange(fields, 1, fields.length));
        }
    }

    private static void run(String file, String[] options) throws Exception {
        Instances rows;
        try (BufferedReader text = Files.newBufferedReader(Path.of(file))) {
            rows = new Instances(text);
        }
        rows.setClassIndex(rows.numAttributes() - 1);
        J48 learner = new J48();
        learner.setOptions(options);
        Timer limit = new Timer(true);
        limit.schedule(new TimerTask() {
            @Override
            public void run() {
                Runtime.getRuntime().halt(124);
            }
        }, (long) (1000 * Double.parseDouble(System.getProperty("patience", "86400"))));
        long start = System.nanoTime();
        learner.buildClassifier(rows);
        limit.cancel();
        Files.writeString(Path.of(file + ".seconds"), Double.toString((System.nanoTime() - start) / 1e9));
        Files.writeString(Path.of(file + ".tree"), learner.toString());
        try (PrintWriter scores = new PrintWriter(Files.newBufferedWriter(Path.of(file + ".scores")))) {
            for (Instance row : rows) {
                scores.println(Arrays.toString(learner.distributionForInstance(row)));
            }
        }
    }
}
