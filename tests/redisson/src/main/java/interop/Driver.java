package interop;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.logging.ConsoleHandler;
import java.util.logging.Level;
import java.util.logging.Logger;
import org.redisson.Redisson;
import org.redisson.api.RAtomicLong;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/**
 * A Java service for the Rust tests to steer. It reads lines of {@code VERB KIND NUMBER NAME}, and
 * answers each with one line. Its main thread owns the locks that it takes.
 */
public final class Driver {
  private static final int THREADS = 4;

  private final RedissonClient client;
  private final ExecutorService pool = Executors.newCachedThreadPool();
  private final List<Future<?>> workers = new ArrayList<>();
  private volatile boolean stopping;

  private Driver(RedissonClient client) {
    this.client = client;
  }

  /** Takes {@code single} or {@code cluster}, a server's URL, and the watchdog's lease in ms. */
  public static void main(String[] args) {
    // An unexpected line fails the test.
    var warnings = new ConsoleHandler();
    warnings.setLevel(Level.WARNING);
    warnings.setFilter(entry -> {
      System.out.println("logged " + entry.getMessage().lines().findFirst().orElse(""));
      return true;
    });
    Logger root = Logger.getLogger("");
    List.of(root.getHandlers()).forEach(root::removeHandler);
    root.addHandler(warnings);

    var config = new Config().setLockWatchdogTimeout(Long.parseLong(args[2]));
    if (args[0].equals("cluster")) {
      config.useClusterServers().addNodeAddress(args[1]);
    } else {
      config.useSingleServer().setAddress(args[1]);
    }
    var driver = new Driver(Redisson.create(config));
    System.out.println("ready");
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    in.lines().forEach(line -> System.out.println(driver.answer(line.split(" ", 4))));
    System.exit(0);
  }

  private Object answer(String[] words) {
    try {
      return obey(words[0], lock(words[1], words[3]), Long.parseLong(words[2]));
    } catch (Exception error) {
      return "threw " + error;
    }
  }

  private RLock lock(String kind, String name) throws ReflectiveOperationException {
    return switch (kind) {
      case "mutex" -> client.getLock(name);
      // By reflection, so that this compiles against the versions that lack it.
      case "fenced" ->
          (RLock) client.getClass().getMethod("getFencedLock", String.class).invoke(client, name);
      case "fair" -> client.getFairLock(name);
      case "read" -> client.getReadWriteLock(name).readLock();
      case "write" -> client.getReadWriteLock(name).writeLock();
      default -> throw new IllegalArgumentException(kind);
    };
  }

  private Object obey(String verb, RLock lock, long number)
      throws InterruptedException, ExecutionException {
    switch (verb) {
      case "lock" -> lock.lock(number, TimeUnit.MILLISECONDS);
      case "unlock" -> lock.unlock();
      case "try" -> {
        return lock.tryLock(number, TimeUnit.MILLISECONDS);
      }
      case "held" -> {
        return lock.isHeldByCurrentThread();
      }
      case "force" -> {
        return lock.forceUnlock();
      }
      case "count" -> repeat(lock, number / THREADS, () -> increment(lock.getName() + ":count"));
      case "hammer" -> repeat(lock, Long.MAX_VALUE, () -> LockSupport.parkNanos(200_000));
      case "stop" -> stopping = true;
      case "join" -> {
        for (Future<?> worker : workers) {
          worker.get();
        }
      }
      default -> throw new IllegalArgumentException(verb);
    }
    return "ok";
  }

  /** Starts threads that each run the body under the lock so many times, or until told to stop. */
  private void repeat(RLock lock, long times, Runnable body) {
    for (int thread = 0; thread < THREADS; thread++) {
      workers.add(pool.submit(() -> {
        for (long done = 0; done < times && !stopping; done++) {
          lock.lock();
          try {
            body.run();
          } finally {
            lock.unlock();
          }
        }
      }));
    }
  }

  private void increment(String key) {
    RAtomicLong counter = client.getAtomicLong(key);
    // Adding nothing reads on the primary. Redisson sends a plain read to a replica, which may lag.
    counter.set(counter.addAndGet(0) + 1);
  }
}
