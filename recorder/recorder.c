#include "recorder/recorder.h"

#include <errno.h>

#include "base/units.h"
#include "recorder/describe.h"
#include "recorder/host/local.h"
#include "recorder/runtimes/runtimes.h"
#include "recorder/samplers.h"
#include "recorder/sources/heap/source.h"
#include "recorder/usage.h"

/* Calls an operation that cannot fail, of each source that has it. */
#define TELL_SOURCES(recorder, op, ...)                                                            \
	vec_each (each_, &(recorder)->sources)                                                     \
		if ((*each_)->ops->op)                                                             \
	(*each_)->ops->op(*each_, ##__VA_ARGS__)

struct recorder {
	const struct record_options *options;
	struct supervisor *supervisor;
	const struct listener *listener;
	struct store store;
	struct output_files files;
	struct pipeline *pipeline;
	struct source_setup setup;
	struct event_sources sources;
	struct fallback fallback;
	struct event_source *heap; /* among them, or NULL */
	struct source_wait wait;
	struct probe_plan probes;
	uint64_t answered_rules; /* those that turned out to mean probes */
	uint64_t runs;
	struct cpu_time cpu; /* of all of them */
	bool is_finished;
	struct record_totals totals; /* once it is */
};

/* A run that is being recorded. */
struct recorded_run {
	struct child *child; /* NULL if there is no command */
	bool is_of_child;    /* and not of a target */
	uint64_t start;
	bool is_deserted;
	struct run_usage usage;
};

static bool prepare_probes(struct recorder *recorder, struct error *err)
{
	const struct sampling *sampling = &recorder->options->sampling;
	const struct events *events = &sampling->events;
	struct probe_plan *plan = &recorder->probes;

	plan->cache =
		(struct probe_cache){ .store = recorder->store, .listener = recorder->listener };
	plan->first_event = sampling_event_count(sampling);
	if (target_is_command(&sampling->target))
		plan->command = recorder->options->argv[0];
	else if (events->request_count &&
		 !target_files(&sampling->target, &plan->strings.arena, &plan->files))
		return fail_memory(err);
	return probe_plan_build(plan, events->requests, events->request_count, events->rules,
				&recorder->answered_rules, err);
}

static bool add_markers(struct recorder *recorder, struct error *err)
{
	const struct record_options *options = recorder->options;
	uint64_t answered = recorder->answered_rules;

	return options->sampling.events.rule_count == (size_t)__builtin_popcountll(answered) ||
	       sources_add(&recorder->sources,
			   marks_source_new(&recorder->setup, &options->marks, answered, err), err);
}

static bool add_heap(struct recorder *recorder, struct error *err)
{
	return !recorder->options->sampling.has_heap ||
	       sources_add(&recorder->sources,
			   recorder->heap = heap_source_new(&recorder->setup, err), err);
}

static bool describe(struct recorder *recorder, struct error *err)
{
	const struct record_target *target = &recorder->options->sampling.target;
	AUTO_VEC struct strings words = {};
	AUTO(arena_free) struct arena arena = {};

	if (target_is_command(target))
		return describe_recording(&recorder->pipeline->sink, recorder->options->argv, err);
	return target_words(target, &arena, &words) ?
		       describe_recording(&recorder->pipeline->sink, (char *const *)words.at, err) :
		       fail_memory(err);
}

static bool prepare(struct recorder *recorder, struct error *err)
{
	const struct record_options *options = recorder->options;
	int fd;

	if (!store_locate(&recorder->store, err) ||
	    !target_check(&options->sampling.target, recorder->listener, err) ||
	    (fd = files_open(&recorder->files, err)) < 0)
		return false;
	if (files_can_switch(&options->files))
		supervisor_keep_request(recorder->supervisor);
	recorder->pipeline = pipeline_new(fd);
	if (!recorder->pipeline ||
	    !local_host_attach(recorder->pipeline, &recorder->store, !options->no_store,
			       recorder->listener) ||
	    !runtimes_attach(&recorder->pipeline->objects, recorder->listener))
		return fail_memory(err);
	recorder->pipeline->objects.host.arguments = (struct argument_policy){
		.keeps_all = options->keeps_arguments,
		.launched = target_is_command(&options->sampling.target) ? options->argv : NULL
	};
	files_attach(&recorder->files, &recorder->pipeline->sink);
	recorder->setup = (struct source_setup){ .sampling = &options->sampling,
						 .probes = &recorder->probes,
						 .pipeline = recorder->pipeline,
						 .listener = recorder->listener };
	return prepare_probes(recorder, err) &&
	       samplers_add(&recorder->setup, &recorder->fallback, &recorder->sources, err) &&
	       add_heap(recorder, err) && add_markers(recorder, err) && describe(recorder, err);
}

struct recorder *recorder_new(const struct record_options *options, struct supervisor *supervisor,
			      const struct listener *listener, struct error *err)
{
	struct recorder *recorder = malloc(sizeof(*recorder));

	if (!recorder) {
		error_set_memory(err);
		return NULL;
	}
	*recorder = (struct recorder){ .options = options,
				       .supervisor = supervisor,
				       .listener = listener,
				       .files = { .options = &options->files,
						  .path = options->output,
						  .listener = listener,
						  .output = { .draft = DRAFT_INIT } },
				       .probes.tracefs = TRACEFS_INIT };
	if (prepare(recorder, err))
		return recorder;
	recorder_free(recorder);
	return NULL;
}

void recorder_free(struct recorder *recorder)
{
	if (!recorder)
		return;
	TELL_SOURCES(recorder, free);
	vec_free(&recorder->sources);
	vec_free(&recorder->wait.fds);
	probe_plan_free(&recorder->probes);
	pipeline_free(recorder->pipeline);
	files_close(&recorder->files);
	free(recorder);
}

/* The first source comes last: what the others defer must be known when it reaches their time. */
static bool drain(struct recorder *recorder, struct recorded_run *run, uint64_t until,
		  struct error *err)
{
	uint64_t lag_ns = 0;

	for (size_t i = recorder->sources.len; i--;) {
		struct event_source *source = recorder->sources.at[i];

		if (!source->ops->drain(source, until - lag_ns, err))
			return false;
		lag_ns += source->lag_ns;
		run->is_deserted |= source->is_deserted;
	}
	return pipeline_advance(recorder->pipeline, until - lag_ns, err);
}

static bool wait_for_news(struct recorder *recorder, const struct recorded_run *run,
			  struct error *err)
{
	uint64_t duration = recorder->options->duration_ns, spent = monotonic_ns() - run->start;
	uint64_t ms = pipeline_patience_ms(recorder->pipeline);
	struct source_wait *wait = &recorder->wait;

	if (duration)
		ms = MIN(ms, (duration - MIN(duration, spent)) / NS_PER_MS + 1);
	wait->timeout_ms = (int)ms;
	wait->fds.len = 0;
	if (!source_wait_add(wait, recorder->supervisor->signal_fd))
		return fail_memory(err);
	vec_each (source, &recorder->sources)
		if (!(*source)->ops->watch(*source, wait))
			return fail_memory(err);
	return poll(wait->fds.at, wait->fds.len, wait->timeout_ms) >= 0 || errno == EINTR ||
	       fail_errno(err, "cannot wait for samples");
}

static bool is_over(const struct recorder *recorder, const struct recorded_run *run)
{
	uint64_t duration = recorder->options->duration_ns;

	return (run->child ? child_poll(run->child) : supervisor_poll(recorder->supervisor)) ||
	       run->is_deserted || recorder_is_full(recorder) ||
	       (duration && monotonic_ns() - run->start >= duration);
}

static bool is_command_over(const struct recorded_run *run)
{
	return run->is_of_child && !run->child->pid;
}

static struct usage_reading read_usage(const struct recorder *recorder)
{
	return usage_read(recorder->pipeline->sink.totals.clock.counted_ns);
}

/* On a whole CPU, the clock also counts while there is nothing to do. */
static bool knows_cpu_time(const struct recorder *recorder, const struct recorded_run *run)
{
	return (run->is_of_child || run->usage.target) && !recorder_is_full(recorder);
}

static struct cpu_time cpu_time_of_file(const struct recorder *recorder, struct recorded_run *run,
					struct usage_reading now)
{
	return knows_cpu_time(recorder, run) && recorder->options->files.rotates &&
			       recorder->fallback.perf ?
		       usage_of_file(&run->usage, now) :
		       (struct cpu_time){};
}

static bool write_usage(struct recorder *recorder, uint64_t time, struct cpu_time cpu,
			struct error *err)
{
	struct record record = { .type = RECORD_USAGE,
				 .time = time,
				 .usage = { .run = recorder->runs - 1,
					    .cpu_ns = cpu.total_ns,
					    .stolen_ns = cpu.stolen_ns } };

	return !cpu.total_ns || pipeline_record(recorder->pipeline, &record, err);
}

/* `time` is that up to which the sources have been drained. */
static bool rotate(struct recorder *recorder, struct recorded_run *run, uint64_t time,
		   struct error *err)
{
	vec_each (source, &recorder->sources)
		if ((*source)->ops->count &&
		    !(*source)->ops->count(*source, recorder->runs - 1, time, err))
			return false;
	return write_usage(recorder, time, cpu_time_of_file(recorder, run, read_usage(recorder)),
			   err) &&
	       files_rotate(&recorder->files, err);
}

static bool end_run(struct recorder *recorder, struct recorded_run *run, struct error *err)
{
	struct record end = { .type = RECORD_RUN_END, .time = monotonic_ns() };
	struct usage_reading now;
	struct cpu_time cpu = {};

	for (size_t i = recorder->sources.len; i--;) {
		struct event_source *source = recorder->sources.at[i];

		if (source->ops->conclude &&
		    !source->ops->conclude(source, recorder->runs - 1, err))
			return false;
	}
	if (!pipeline_advance(recorder->pipeline, monotonic_ns(), err) ||
	    (recorder->heap && is_command_over(run) &&
	     !heap_source_take_usage(recorder->heap, &run->child->usage, err)))
		return false;
	now = read_usage(recorder);
	if (knows_cpu_time(recorder, run))
		cpu = usage_of_run(&run->usage, is_command_over(run) ? &run->child->usage : NULL,
				   now);
	cpu_time_add(&recorder->cpu, cpu);
	if (!files_are_whole(&recorder->files))
		cpu = cpu_time_of_file(recorder, run, now);
	end.run = (struct run_record){ .run = recorder->runs - 1,
				       .status = is_command_over(run) ? run->child->status : 0,
				       .user_ns = cpu.user_ns,
				       .system_ns = cpu.system_ns };
	return write_usage(recorder, end.time, cpu, err) &&
	       pipeline_record(recorder->pipeline, &end, err);
}

static bool follow(struct recorder *recorder, struct recorded_run *run, struct error *err)
{
	struct record record = { .type = RECORD_RUN_START,
				 .time = run->start,
				 .run = { .run = recorder->runs++ } };

	if (run->is_of_child)
		record.run.pid = run->child->pid;
	else
		usage_follow_target(&run->usage, &recorder->options->sampling.target);
	/* The first files are the likeliest to be gone soon, so they come before our own. */
	if (!pipeline_record(recorder->pipeline, &record, err) ||
	    !drain(recorder, run, monotonic_ns(), err) || !files_publish(&recorder->files, err))
		return false;
	while (!is_over(recorder, run)) {
		/* All that preceded a request must be in the file that it ends. */
		bool is_asked = supervisor_take_request(recorder->supervisor), must_rotate;
		uint64_t now = monotonic_ns();

		if (!drain(recorder, run, now, err) ||
		    !files_tend(&recorder->files, is_asked, &must_rotate, err) ||
		    (must_rotate && !rotate(recorder, run, now, err)) ||
		    !pipeline_restate(recorder->pipeline, err) ||
		    (!run->is_deserted && !wait_for_news(recorder, run, err)))
			return false;
		usage_poll_target(&run->usage, false);
	}
	usage_poll_target(&run->usage, true);
	return end_run(recorder, run, err);
}

static bool name_output(const struct recorder *recorder, struct error *err)
{
	const char *output = recorder->options->output;

	return fail_within(err, "%s", streq(output, "-") ? "standard output" : output);
}

static bool close_trace(struct recorder *recorder, struct error *err)
{
	if (recorder->is_finished || !recorder->runs)
		return true;
	recorder->is_finished = true;
	return files_finish(&recorder->files, &recorder->totals, err);
}

static bool close_full_trace(struct recorder *recorder, bool goes_on, struct error *err)
{
	struct path text = path_printf(
		"the recording stopped at its limit of %s, and what followed is missing",
		say_size(recorder->options->files.max_size).text);

	tell_warning(recorder->listener, "%s%s", text.text, goes_on ? "; the command goes on" : "");
	TELL_SOURCES(recorder, abandon);
	return pipeline_caveat(recorder->pipeline, "", text.text, err) &&
	       close_trace(recorder, err);
}

static bool attach(struct recorder *recorder, pid_t pid, struct error *err)
{
	bool is_on = !events_have_action(&recorder->options->sampling.events, MARK_STARTS);

	/* First, since a source may ask the time on the recorded clock as it attaches. */
	if (!timeline_defer(&recorder->pipeline->timeline,
			    (struct deferred_event){ .is_on = is_on }, err))
		return false;
	vec_each (source, &recorder->sources)
		if ((*source)->ops->attach && !(*source)->ops->attach(*source, pid, err))
			return false;
	vec_each (source, &recorder->sources)
		if ((*source)->ops->start && !(*source)->ops->start(*source, err))
			return false;
	return true;
}

static bool run_once(struct recorder *recorder, struct child *child, enum run_kind kind,
		     int *status, struct error *err)
{
	struct recorded_run run = {
		.child = child,
		.is_of_child = child && target_is_command(&recorder->options->sampling.target)
	};

	if (kind == RUN_RECORDED && !attach(recorder, child ? child->pid : 0, err))
		return false;
	supervisor_hurry();
	if (kind == RUN_RECORDED)
		run.usage.at_start = run.usage.at_file_start = read_usage(recorder);
	run.start = monotonic_ns();
	if (child && !child_release(child)) {
		*status = child->status;
		return fail_errno(err, "cannot run %s", recorder->options->argv[0]);
	}
	if (kind == RUN_WARM_UP)
		return true;
	if (!child)
		tell_progress(recorder->listener, "recording; Ctrl-C ends it");
	if (follow(recorder, &run, err) &&
	    (!recorder_is_full(recorder) || close_full_trace(recorder, child && child->pid, err)))
		return true;
	TELL_SOURCES(recorder, abandon);
	if (child && child->pid)
		tell_warning(recorder->listener, "recording has failed (%s); the command goes on",
			     err->text);
	return name_output(recorder, err);
}

static bool run_alone(struct recorder *recorder, int *status, struct error *err)
{
	bool done = run_once(recorder, NULL, RUN_RECORDED, status, err);

	tell_progress_done(recorder->listener);
	TELL_SOURCES(recorder, detach);
	*status = done ? 0 : STATUS_RECORDER_FAILED;
	return done;
}

bool recorder_run(struct recorder *recorder, enum run_kind kind, int *status, struct error *err)
{
	const struct record_options *options = recorder->options;
	struct launch launch = { .argv = options->argv,
				 .environment = environ,
				 .output = options->child_output,
				 .inherited_fd = -1 };
	bool done, is_dismissed;
	struct child child;

	if (!options->argv[0])
		return run_alone(recorder, status, err);
	/* The agent's entries must be the last of the environment, so it comes after the markers.
	 */
	for (size_t i = recorder->sources.len; kind == RUN_RECORDED && i--;)
		if (recorder->sources.at[i]->ops->equip)
			recorder->sources.at[i]->ops->equip(recorder->sources.at[i], &launch);
	*status = STATUS_RECORDER_FAILED;
	done = child_fork(&child, recorder->supervisor, &launch, err) &&
	       run_once(recorder, &child, kind, status, err);
	TELL_SOURCES(recorder, detach);
	/* Its time is up, or the target that it was to keep us waiting for is gone. */
	is_dismissed = done && kind == RUN_RECORDED && child.pid && !recorder_is_full(recorder);
	if (is_dismissed)
		kill(child.pid, SIGTERM);
	child_wait(&child);
	if (done)
		*status = is_dismissed && child.status == STATUS_SIGNALED + SIGTERM ? 0 :
										      child.status;
	return done;
}

bool recorder_is_full(const struct recorder *recorder)
{
	return recorder->pipeline->sink.is_full;
}

bool recorder_finish(struct recorder *recorder, struct record_totals *totals, struct error *err)
{
	if (!close_trace(recorder, err))
		return name_output(recorder, err);
	if (recorder->runs)
		TELL_SOURCES(recorder, review);
	*totals = recorder->totals;
	totals->cpu = recorder->cpu;
	return true;
}
