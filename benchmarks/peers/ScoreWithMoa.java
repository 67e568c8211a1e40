import com.yahoo.labs.samoa.instances.Instance;
import moa.classifiers.Classifier;
import moa.streams.ArffFileStream;

/**
 * Arguments: an ARFF file whose last column is the class, how many of its rows to train on, and a class in
 * moa.classifiers.trees, which keeps its defaults. For each later row it prints the second class's share of the votes.
 */
public class ScoreWithMoa {
    public static void main(String[] arguments) throws Exception {
        ArffFileStream stream = new ArffFileStream(arguments[0], -1);
        stream.prepareForUse();
        Class<?> type = Class.forName("moa.classifiers.trees." + arguments[2]);
        Classifier learner = (Classifier) type.getConstructor().newInstance();
        learner.setModelContext(stream.getHeader());
        learner.prepareForUse();
        for (int row = Integer.parseInt(arguments[1]); row > 0; row--) {
            learner.trainOnInstance(stream.nextInstance().getData());
        }
        while (stream.hasMoreInstances()) {
            Instance row = stream.nextInstance().getData();
            double[] votes = java.util.Arrays.copyOf(learner.getVotesForInstance(row), 2);
            System.out.println("score " + (votes[0] + votes[1] > 0 ? votes[1] / (votes[0] + votes[1]) : 0.5));
        }
    }
}
