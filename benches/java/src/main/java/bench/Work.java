package bench;

import java.util.Map;

/** The settings of a {@code run} command. */
record Work(String kind, String prefix, int first, int tasks, int hotEvery, int writeEvery,
    int places, int coldKeys, long bodyNanos, long until, long giveUp) {

  static Work of(Map<String, String> settings) {
    return new Work(
        settings.get("kind"),
        settings.get("prefix"),
        Integer.parseInt(settings.get("first")),
        Integer.parseInt(settings.get("tasks")),
        Integer.parseInt(settings.get("hot_every")),
        Integer.parseInt(settings.get("write_every")),
        Integer.parseInt(settings.get("places")),
        Integer.parseInt(settings.get("cold_keys")),
        Long.parseLong(settings.get("body_ns")),
        Long.parseLong(settings.get("until")),
        Long.parseLong(settings.get("give_up")));
  }

  int key(int task, int cycle) {
    return due(hotEvery, task + cycle) ? 0 : 1 + task * coldKeys + cycle % coldKeys;
  }

  boolean writes(int task, int cycle) {
    return due(writeEvery, task + cycle);
  }

  private static boolean due(int every, int count) {
    return every != 0 && count % every == 0;
  }
}
