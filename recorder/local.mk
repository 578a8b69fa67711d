librecorder_a_SOURCES = \
	recorder/describe.c recorder/describe.h \
	recorder/recorder.c recorder/recorder.h \
	recorder/usage.c recorder/usage.h \
	recorder/core/capture.h \
	recorder/core/mapping.h \
	recorder/core/objects.c recorder/core/objects.h \
	recorder/core/pipeline.c recorder/core/pipeline.h \
	recorder/core/runtime.h \
	recorder/core/sink.c recorder/core/sink.h \
	recorder/core/tasks.c recorder/core/tasks.h \
	recorder/core/timeline.c recorder/core/timeline.h \
	recorder/core/unwinder.c recorder/core/unwinder.h \
	recorder/host/kallsyms.c recorder/host/kallsyms.h \
	recorder/host/kernel.c recorder/host/kernel.h \
	recorder/host/local.c recorder/host/local.h \
	recorder/host/store_worker.c recorder/host/store_worker.h \
	recorder/host/ticks.c recorder/host/ticks.h \
	recorder/output/files.c recorder/output/files.h \
	recorder/output/flight.c recorder/output/flight.h \
	recorder/process/child.c recorder/process/child.h \
	recorder/process/mapped_file.c recorder/process/mapped_file.h \
	recorder/process/proc.c recorder/process/proc.h \
	recorder/process/target.c recorder/process/target.h \
	recorder/runtimes/runtimes.c recorder/runtimes/runtimes.h \
	recorder/runtimes/jit/history.c recorder/runtimes/jit/history.h \
	recorder/runtimes/jit/home.c recorder/runtimes/jit/home.h \
	recorder/runtimes/jit/jit.c \
	recorder/runtimes/jit/log.c recorder/runtimes/jit/log.h \
	recorder/runtimes/jit/parse.c recorder/runtimes/jit/parse.h \
	recorder/runtimes/jit/process.c recorder/runtimes/jit/process.h \
	recorder/runtimes/jit/uses.c recorder/runtimes/jit/uses.h \
	recorder/sources/event.c recorder/sources/event.h \
	recorder/sources/source.h \
	recorder/sources/import/binaries.c recorder/sources/import/binaries.h \
	recorder/sources/import/converter.c recorder/sources/import/converter.h \
	recorder/sources/import/decode.c recorder/sources/import/decode.h \
	recorder/sources/import/deferred.c recorder/sources/import/deferred.h \
	recorder/sources/import/definitions.c recorder/sources/import/definitions.h \
	recorder/sources/import/header.c recorder/sources/import/header.h \
	recorder/sources/import/import.c recorder/sources/import/import.h \
	recorder/sources/import/kernel.c recorder/sources/import/kernel.h \
	recorder/sources/import/stream.c recorder/sources/import/stream.h \
	recorder/sources/marks/catalog.c recorder/sources/marks/catalog.h \
	recorder/sources/marks/collector.c recorder/sources/marks/collector.h \
	recorder/sources/marks/extract.c recorder/sources/marks/extract.h \
	recorder/sources/marks/outer_ids.c recorder/sources/marks/outer_ids.h \
	recorder/sources/marks/source.c recorder/sources/marks/source.h \
	recorder/sources/perf/changes.c recorder/sources/perf/changes.h \
	recorder/sources/perf/counters.c recorder/sources/perf/counters.h \
	recorder/sources/perf/events.c recorder/sources/perf/events.h \
	recorder/sources/perf/off_cpu.c recorder/sources/perf/off_cpu.h \
	recorder/sources/perf/parse.c recorder/sources/perf/parse.h \
	recorder/sources/perf/probe_hits.c recorder/sources/perf/probe_hits.h \
	recorder/sources/perf/remote_stack.c recorder/sources/perf/remote_stack.h \
	recorder/sources/perf/ring.c recorder/sources/perf/ring.h \
	recorder/sources/perf/source.c recorder/sources/perf/source.h \
	recorder/sources/ptrace/calls.c recorder/sources/ptrace/calls.h \
	recorder/sources/ptrace/outbox.c recorder/sources/ptrace/outbox.h \
	recorder/sources/ptrace/repair.c recorder/sources/ptrace/repair.h \
	recorder/sources/ptrace/sampler.c recorder/sources/ptrace/sampler.h \
	recorder/sources/ptrace/source.c recorder/sources/ptrace/source.h \
	recorder/sources/ptrace/space.c recorder/sources/ptrace/space.h \
	recorder/sources/ptrace/stop_finder.c recorder/sources/ptrace/stop_finder.h \
	recorder/sources/ptrace/thread.c recorder/sources/ptrace/thread.h \
	recorder/sources/ptrace/tracee.c recorder/sources/ptrace/tracee.h \
	recorder/sources/ptrace/tracer.c recorder/sources/ptrace/tracer.h \
	recorder/sources/ptrace/transfer.c recorder/sources/ptrace/transfer.h
