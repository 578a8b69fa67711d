librecorder_a_SOURCES = \
	recorder/child.c recorder/child.h \
	recorder/cues.c recorder/cues.h \
	recorder/describe.c recorder/describe.h \
	recorder/embedder.c recorder/embedder.h \
	recorder/event.c recorder/event.h \
	recorder/files.c recorder/files.h \
	recorder/flight.c recorder/flight.h \
	recorder/idle_source.c \
	recorder/kallsyms.c recorder/kallsyms.h \
	recorder/keeper.c recorder/keeper.h \
	recorder/kernel.c recorder/kernel.h \
	recorder/mapping.c recorder/mapping.h \
	recorder/mounts.c recorder/mounts.h \
	recorder/objects.c recorder/objects.h \
	recorder/pipeline.c recorder/pipeline.h \
	recorder/pipeline_changes.c \
	recorder/pipeline_samples.c \
	recorder/pipeline_state.h \
	recorder/recorder.c recorder/recorder.h \
	recorder/request.c recorder/request.h \
	recorder/source.c recorder/source.h \
	recorder/stack.c recorder/stack.h \
	recorder/target.c recorder/target.h \
	recorder/tasks.c recorder/tasks.h \
	recorder/usage.c recorder/usage.h \
	recorder/perf/anchors.c recorder/perf/anchors.h \
	recorder/perf/changes.c recorder/perf/changes.h \
	recorder/perf/counters.c recorder/perf/counters.h \
	recorder/perf/file_id.c recorder/perf/file_id.h \
	recorder/perf/parse.c recorder/perf/parse.h \
	recorder/perf/peek.c recorder/perf/peek.h \
	recorder/perf/refusal.c recorder/perf/refusal.h \
	recorder/perf/ring.c recorder/perf/ring.h \
	recorder/perf/setup.c recorder/perf/setup.h \
	recorder/perf/source.c \
	recorder/perf/taps.c recorder/perf/taps.h \
	recorder/perf/waits.c recorder/perf/waits.h \
	recorder/marks/catalog.c recorder/marks/catalog.h \
	recorder/marks/collector.c recorder/marks/collector.h \
	recorder/marks/extract.c recorder/marks/extract.h \
	recorder/marks/nesting.c recorder/marks/nesting.h \
	recorder/marks/outer_ids.c recorder/marks/outer_ids.h \
	recorder/marks/session.c recorder/marks/session.h \
	recorder/marks/ticks.c recorder/marks/ticks.h \
	recorder/probes/calls.c recorder/probes/calls.h \
	recorder/probes/choose.c recorder/probes/choose.h \
	recorder/probes/choose_function.c recorder/probes/choose_name.c \
	recorder/probes/chooser.c recorder/probes/chooser.h \
	recorder/probes/command_files.c recorder/probes/command_files.h \
	recorder/probes/computer.c recorder/probes/computer.h \
	recorder/probes/hits.c recorder/probes/hits.h \
	recorder/probes/plan.c recorder/probes/plan.h \
	recorder/probes/points.c recorder/probes/points.h \
	recorder/probes/tracefs.c recorder/probes/tracefs.h
