-- The layers of src/, lowest first. A folder may include the headers of the folders in the rows
-- above its own, and refer to their symbols. Folders that share a row may not use each other.
--
-- Every folder that has C or C++ files needs a place. "a/**" makes one unit of a folder and all
-- that is in it, whose parts may use each other freely.
return {
  { "include/cumr" },
  { "driver" },
  { "driver/sim" },
  { "core/base" },
  { "core/group" },
  { "core/device" },
  { "core/stream" },
  { "core/records" },
  { "core/lifetime" },
  { "core/sleep" },
  { "core/allocation" },
  { "core/ops" },
  { "resources/source" },
  { "resources/ipc" },
  { "resources/pages" },
  { "resources/cache", "resources/pool", "resources/virtual" },
  { "resources" },
  { "adaptors" },
  { "control" },
  { "binding/state" },
  { "binding/values" },
  { "binding/objects" },
  { "binding/overrides" },
  { "binding/types" },
  { "binding/classes" },
  { "binding/module" },
  { "policy" },
  { "cli/replay", "hosts" },
  { "hosts/python/native", "hosts/run" },
  { "hosts/run/preload", "hosts/run/engine", "hosts/run/simulator", "cli/run", "cli/control" },
  { "cli", "hosts/torch/**" },
}
