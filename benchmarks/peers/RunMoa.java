import com.yahoo.labs.samoa.instances.Instance;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import moa.classifiers.Classifier;
import moa.core.Utils;
import moa.options.ClassOption;
import moa.streams.ArffFileStream;

/**
 * Tests and then trains MOA's trees once for each line of standard input: an ARFF file whose last column is the class,
 * then classes below moa.classifiers with any options, separated by tabs. For each it prints the accuracy,
 * and the CPU seconds of the learning thread with the rows already in memory. The argument is how many rows late
 * each label comes. The rows before the first label are not counted.
 */
public class RunMoa {
    public static void main(String[] arguments) throws Exception {
        BufferedReader jobs = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String job = jobs.readLine(); job != null; job = jobs.readLine()) {
            String[] fields = job.split("\t");
            ArffFileStream stream = new ArffFileStream(fields[0], -1);
            stream.prepareForUse();
            List<Instance> rows = new ArrayList<>();
            while (stream.hasMoreInstances()) {
                rows.add(stream.nextInstance().getData());
            }
            for (int field = 1; field < fields.length; field++) {
                String named = "moa.classifiers." + fields[field];
                Classifier learner = (Classifier) ClassOption.cliStringToObject(named, Classifier.class, null);
                learner.setModelContext(stream.getHeader());
                learner.prepareForUse();
                run(learner, rows, Integer.parseInt(arguments[0]));
            }
        }
    }

    private static void run(Classifier learner, List<Instance> rows, int delay) {
        long start = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
        int hits = 0;
        for (int at = delay; at < rows.size(); at++) {
            Instance row = rows.get(at);
            hits += Utils.maxIndex(learner.getVotesForInstance(row)) == (int) row.classValue() ? 1 : 0;
            learner.trainOnInstance(rows.get(at - delay));
        }
        double seconds = (ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() - start) / 1e9;
        System.out.println("result " + (double) hits / (rows.size() - delay) + " " + seconds);
    }
}
