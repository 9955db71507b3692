import java.util.Arrays;

/** Runs TensorFlow's Softmax through JNI. */
public class Softmax {
  static {
    System.loadLibrary("softmax");
  }

  static native String version();

  static native float[] softmax(float[] logits);

  public static void main(String[] arguments) {
    System.out.println("TensorFlow " + version() + ": " + Arrays.toString(softmax(new float[] {7, 7, 7, 7})));
  }
}
