#include "recorder/recorder.h"

#include "base/units.h"
#include "probe/plan/plan.h"
#include "recorder/describe.h"
#include "recorder/host/local.h"
#include "recorder/runtimes/runtimes.h"
#include "recorder/sources/marks/collector.h"
#include "recorder/usage.h"

/* A target may end at any moment, and its CPU times go with it. */
#define TIME_TARGET_NS (200 * NS_PER_MS)

struct recorder {
	const struct record_options *options;
	struct supervisor *supervisor;
	const struct listener *listener;
	struct store store;
	struct files files;
	struct pipeline *pipeline;
	struct source *source;
	struct mark_session session;
	struct collector *collector; /* NULL if no marker was asked for */
	struct probe_plan probes;
	struct probe_hits hits;
	uint64_t answered_rules; /* those that turned out to mean probes */
	uint64_t runs;
	struct cpu_time cpu; /* of all of them */
	bool is_finished;
	struct record_totals totals; /* once it is */
};

/* A run that is being recorded. */
struct run {
	struct child *child; /* NULL if there is no command */
	bool is_of_child;    /* and not of a target */
	uint64_t start;
	bool has_times; /* of a target, which must be read while it is there */
	struct cpu_times first_times, last_times;
	uint64_t timed_at;
	struct usage_reading at_start, at_file_start;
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
	recorder->hits =
		(struct probe_hits){ .plan = &recorder->probes, .pipeline = recorder->pipeline };
	return probe_plan_build(plan, events->requests, events->request_count, events->rules,
				&recorder->answered_rules, err);
}

static bool prepare_markers(struct recorder *recorder, struct error *err)
{
	const struct events *events = &recorder->options->sampling.events;
	struct mark_session *session = &recorder->session;
	bool has_probe_trigger = false;

	if (events->rule_count == (size_t)__builtin_popcountll(recorder->answered_rules))
		return true;
	if (!mark_session_open(session, events, &recorder->options->marks, err))
		return false;
	vec_each (event, &recorder->probes.events)
		has_probe_trigger |= (*event)->actions & (MARK_STARTS | MARK_STOPS);
	if (has_probe_trigger)
		session->memory->flags = session->flags &= ~MARK_HAS_TRIGGERS;
	recorder->collector =
		collector_new(&(struct collection){ .memory = session->memory,
						    .block_count = session->block_count,
						    .flags = session->flags,
						    .events = events,
						    .first_event = recorder->probes.first_event +
								   recorder->probes.events.len,
						    .is_switched_by_probes = has_probe_trigger },
			      recorder->pipeline, recorder->listener);
	return recorder->collector || fail_memory(err);
}

static bool describe(struct recorder *recorder, struct error *err)
{
	const struct target *target = &recorder->options->sampling.target;
	AUTO(strings_free) struct strings words = {};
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
	    !runtimes_attach(&recorder->pipeline->objects))
		return fail_memory(err);
	files_attach(&recorder->files, &recorder->pipeline->sink);
	if (!prepare_probes(recorder, err))
		return false;
	recorder->source = source_new(&options->sampling, &recorder->hits, recorder->pipeline,
				      recorder->listener, err);
	return recorder->source && prepare_markers(recorder, err) && describe(recorder, err);
}

struct recorder *recorder_new(const struct record_options *options, struct supervisor *supervisor,
			      const struct listener *listener, struct error *err)
{
	struct recorder *recorder = malloc(sizeof(*recorder));

	if (!recorder) {
		error_set(err, "out of memory");
		return NULL;
	}
	*recorder = (struct recorder){ .options = options,
				       .supervisor = supervisor,
				       .listener = listener,
				       .files = { .options = &options->files,
						  .path = options->output,
						  .listener = listener,
						  .output = { .draft = DRAFT_INIT } },
				       .session.fd = -1,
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
	if (recorder->source)
		recorder->source->ops->free(recorder->source);
	probe_hits_free(&recorder->hits);
	probe_plan_free(&recorder->probes);
	collector_free(recorder->collector);
	mark_session_close(&recorder->session);
	pipeline_free(recorder->pipeline);
	files_close(&recorder->files);
	free(recorder);
}

static uint64_t timeval_ns(struct timeval time)
{
	return time.tv_sec * NS_PER_SECOND + time.tv_usec * UINT64_C(1000);
}

/* Marks come first: their stacks and triggers must be known when the source reaches their time. */
static bool drain(struct recorder *recorder, uint64_t until, struct error *err)
{
	return (!recorder->collector || collector_drain(recorder->collector, err)) &&
	       recorder->source->ops->drain(recorder->source, until, err);
}

static int patience_ms(const struct recorder *recorder, const struct run *run)
{
	uint64_t duration = recorder->options->duration_ns, spent = monotonic_ns() - run->start;
	uint64_t ms = pipeline_patience_ms(recorder->pipeline);

	if (duration)
		ms = MIN(ms, (duration - MIN(duration, spent)) / NS_PER_MS + 1);
	return recorder->collector ? MIN((int)ms, collector_patience_ms(recorder->collector)) :
				     (int)ms;
}

static bool is_over(const struct recorder *recorder, const struct run *run)
{
	uint64_t duration = recorder->options->duration_ns;

	return (run->child ? child_poll(run->child) : supervisor_poll(recorder->supervisor)) ||
	       recorder->source->is_deserted || recorder_is_full(recorder) ||
	       (duration && monotonic_ns() - run->start >= duration);
}

static void time_target(const struct recorder *recorder, struct run *run, uint64_t least_gap_ns)
{
	uint64_t now = monotonic_ns();
	struct cpu_times times;

	if (!run->has_times || now - run->timed_at < least_gap_ns)
		return;
	run->timed_at = now;
	if (target_cpu_times(&recorder->options->sampling.target, &times))
		run->last_times = times;
}

static bool is_command_over(const struct run *run)
{
	return run->is_of_child && !run->child->pid;
}

static struct usage_reading read_usage(const struct recorder *recorder)
{
	return usage_read(recorder->pipeline->sink.totals.clock.counted_ns);
}

/* On a whole CPU, the clock also counts while there is nothing to do. */
static bool knows_cpu_time(const struct recorder *recorder, const struct run *run)
{
	return (run->is_of_child || run->has_times) && !recorder_is_full(recorder);
}

static struct cpu_time cpu_time_of_run(const struct recorder *recorder, const struct run *run)
{
	struct cpu_time time = { .user_ns = run->last_times.user_ns - run->first_times.user_ns,
				 .system_ns =
					 run->last_times.system_ns - run->first_times.system_ns };

	if (!knows_cpu_time(recorder, run))
		return (struct cpu_time){};
	if (is_command_over(run))
		time = (struct cpu_time){ .user_ns = timeval_ns(run->child->usage.ru_utime),
					  .system_ns = timeval_ns(run->child->usage.ru_stime) };
	usage_settle(&time, is_command_over(run), run->at_start, read_usage(recorder));
	return time;
}

/* Of the part of a run that one file of a rotation holds. Only the clock knows that. */
static struct cpu_time take_cpu_time_of_file(const struct recorder *recorder, struct run *run)
{
	struct usage_reading now = read_usage(recorder);
	struct cpu_time time = {};

	if (knows_cpu_time(recorder, run) && recorder->options->files.rotates &&
	    recorder->source->ops->count)
		usage_settle(&time, false, run->at_file_start, now);
	run->at_file_start = now;
	return time;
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

/* `time` is that up to which the source has been drained. */
static bool rotate(struct recorder *recorder, struct run *run, uint64_t time, struct error *err)
{
	struct source *source = recorder->source;

	return (!source->ops->count || source->ops->count(source, recorder->runs - 1, time, err)) &&
	       write_usage(recorder, time, take_cpu_time_of_file(recorder, run), err) &&
	       files_rotate(&recorder->files, err);
}

static bool end_run(struct recorder *recorder, struct run *run, struct error *err)
{
	struct record end = { .type = RECORD_RUN_END, .time = monotonic_ns() };
	struct cpu_time cpu;

	if ((recorder->collector && !collector_conclude(recorder->collector, err)) ||
	    !recorder->source->ops->conclude(recorder->source, recorder->runs - 1, err))
		return false;
	cpu = cpu_time_of_run(recorder, run);
	cpu_time_add(&recorder->cpu, cpu);
	if (!files_are_whole(&recorder->files))
		cpu = take_cpu_time_of_file(recorder, run);
	end.run = (struct run_record){ .run = recorder->runs - 1,
				       .status = is_command_over(run) ? run->child->status : 0,
				       .user_ns = cpu.user_ns,
				       .system_ns = cpu.system_ns };
	return write_usage(recorder, end.time, cpu, err) &&
	       pipeline_record(recorder->pipeline, &end, err);
}

static bool follow(struct recorder *recorder, struct run *run, struct error *err)
{
	const struct target *target = &recorder->options->sampling.target;
	struct source *source = recorder->source;
	struct record record = { .type = RECORD_RUN_START,
				 .time = run->start,
				 .run = { .run = recorder->runs++ } };

	if (run->is_of_child)
		record.run.pid = run->child->pid;
	else if ((run->has_times = target_cpu_times(target, &run->first_times)))
		run->last_times = run->first_times;
	/* The first files are the likeliest to be gone soon, so they come before our own. */
	if (!pipeline_record(recorder->pipeline, &record, err) ||
	    !drain(recorder, monotonic_ns(), err) || !files_publish(&recorder->files, err))
		return false;
	while (!is_over(recorder, run)) {
		/* All that preceded a request must be in the file that it ends. */
		bool is_asked = supervisor_take_request(recorder->supervisor), must_rotate;
		uint64_t now = monotonic_ns();

		if (!drain(recorder, now, err) ||
		    !files_tend(&recorder->files, is_asked, &must_rotate, err) ||
		    (must_rotate && !rotate(recorder, run, now, err)) ||
		    !source->ops->wait(source, recorder->supervisor->signal_fd,
				       source->is_deserted ? 0 : patience_ms(recorder, run), err))
			return false;
		time_target(recorder, run, TIME_TARGET_NS);
	}
	time_target(recorder, run, 0);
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
	mark_session_close(&recorder->session);
	return pipeline_caveat(recorder->pipeline, "", text.text, err) &&
	       close_trace(recorder, err);
}

static bool attach(struct recorder *recorder, pid_t pid, struct error *err)
{
	bool is_on = !events_have_action(&recorder->options->sampling.events, MARK_STARTS);

	return timeline_defer(&recorder->pipeline->timeline,
			      (struct deferred_event){ .is_on = is_on }, err) &&
	       recorder->source->ops->attach(recorder->source, pid, err) &&
	       (!recorder->collector ||
		collector_start_run(recorder->collector, recorder->runs, err));
}

static bool run_once(struct recorder *recorder, struct child *child, enum run_kind kind,
		     int *status, struct error *err)
{
	struct run run = { .child = child,
			   .is_of_child = child &&
					  target_is_command(&recorder->options->sampling.target) };

	if (kind == RUN_RECORDED && !attach(recorder, child ? child->pid : 0, err))
		return false;
	supervisor_hurry();
	run.at_start = run.at_file_start = read_usage(recorder);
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
	/* A program that waits for room must not wait for us any longer. */
	mark_session_close(&recorder->session);
	if (child && child->pid)
		tell_warning(recorder->listener, "recording has failed (%s); the command goes on",
			     err->text);
	return name_output(recorder, err);
}

static bool run_alone(struct recorder *recorder, int *status, struct error *err)
{
	bool done = run_once(recorder, NULL, RUN_RECORDED, status, err);

	tell_progress_done(recorder->listener);
	recorder->source->ops->detach(recorder->source);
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
	if (recorder->collector && kind == RUN_RECORDED) {
		launch.environment = recorder->session.environment.at;
		launch.inherited_fd = recorder->session.fd;
	}
	*status = STATUS_RECORDER_FAILED;
	done = child_fork(&child, recorder->supervisor, &launch, err) &&
	       run_once(recorder, &child, kind, status, err);
	recorder->source->ops->detach(recorder->source);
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

static void review_markers(struct recorder *recorder)
{
	const struct mark_catalog *catalog = collector_catalog(recorder->collector);
	const struct events *events = &recorder->options->sampling.events;

	for (size_t i = 0; i < events->rule_count; i++) {
		const char *glob = events->rules[i].glob;
		struct path near;

		if ((catalog->matched_rules | recorder->answered_rules) >> i & 1)
			continue;
		near = probe_plan_suggest(&recorder->probes, glob);
		if (near.text[0])
			tell_warning(recorder->listener,
				     "no marker that matches %s was hit; did you mean %s?", glob,
				     near.text);
		else
			tell_warning(
				recorder->listener,
				"no marker that matches %s was hit; 'tr list FILE' shows those that a program has",
				glob);
	}
	catalog_review(catalog);
}

bool recorder_finish(struct recorder *recorder, struct record_totals *totals, struct error *err)
{
	if (!close_trace(recorder, err))
		return name_output(recorder, err);
	if (recorder->runs && recorder->session.memory)
		review_markers(recorder);
	*totals = recorder->totals;
	totals->cpu = recorder->cpu;
	return true;
}
