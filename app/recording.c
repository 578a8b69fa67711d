#include "app/recording.h"

#include <inttypes.h>

#include "base/units.h"

/* A trace has about a kilobyte before its first sample. */
#define SMALLEST_FILE (8 * KIB)

static bool has_clock(const struct events *events)
{
	vec_each (event, events)
		if (event->kind->counts_time)
			return true;
	return false;
}

static bool check_target(const struct recording *recording, struct error *err)
{
	const struct record_target *target = &recording->options.sampling.target;

	if ((target->pids.len || target->tids.len) && (target->is_system || target->cgroup))
		return fail(err, "-p and -t cannot go with -a or --cgroup");
	if (target->cpus.len && recording->options.sampling.off_cpu)
		return fail(err,
			    "--off-cpu cannot go with -C: a thread that moved would seem blocked");
	if (!target_is_command(target) && recording->warmup)
		return fail(err, "--warmup is for a command that is recorded");
	return true;
}

static bool check_files(const struct recording *recording, struct error *err)
{
	const struct file_options *files = &recording->options.files;

	if ((files->max_size && files->max_size < SMALLEST_FILE) ||
	    (files->switch_size && files->switch_size < SMALLEST_FILE))
		return fail(err, "a trace needs at least %s", say_size(SMALLEST_FILE).text);
	if (files->rotates && files->flight_ns)
		return fail(err, "give --switch-output or --flight-recorder, not both");
	if (files->max_files && !files_can_switch(files))
		return fail(err, "--switch-max-files needs --switch-output or --flight-recorder");
	if (files->max_size && files_can_switch(files))
		return fail(
			err,
			"--max-size is for a single file; for several, give a size to --switch-output");
	if (recording->repeat > 1 && files_can_switch(files))
		return fail(err, "--repeat keeps its runs in a single file");
	return true;
}

static bool check_heap(const struct sampling *sampling, struct error *err)
{
	if (sampling->has_heap && !target_is_command(&sampling->target))
		return fail(
			err,
			"--heap needs a command to start, as the agent cannot enter what is running");
	if (sampling->has_heap && sampling->no_agent)
		return fail(err, "--heap needs the agent, which --no-agent rules out");
	if (sampling->has_heap && (!sampling->call_graph || sampling->stack_bytes))
		return fail(err,
			    "--heap takes whole stacks, so it cannot go with that --call-graph");
	return true;
}

bool recording_settle(struct recording *recording, const struct listener *listener,
		      struct error *err)
{
	struct sampling *sampling = &recording->options.sampling;
	bool has_events = sampling->events.len;

	if (sampling->frequency && sampling->period)
		return fail(err, "give a frequency (-F) or a period (-c), not both");
	if (recording->repeat > MAX_RUN || recording->warmup > MAX_RUN)
		return fail(err, "there can be at most %s runs", say_count(MAX_RUN).text);
	if (events_have_action(&sampling->events, MARK_SWITCHES_FILE) &&
	    !recording->options.files.flight_ns)
		recording->options.files.rotates = true;
	if (!check_target(recording, err) || !check_files(recording, err) ||
	    !check_heap(sampling, err))
		return false;
	recording->repeat = recording->repeat ?: 1;
	for (size_t i = 0; i < sampling->events.request_count; i++)
		has_events |= !(sampling->events.requests[i].actions &
				(MARK_STARTS | MARK_STOPS | MARK_SWITCHES_FILE));
	/* Wall time is the sum of both, and the clock's sampler tells what is mapped. */
	if (sampling->off_cpu || sampling->has_heap)
		has_events = has_clock(&sampling->events);
	if (!has_events && !events_parse(&sampling->events, "cpu-clock", err))
		return false;
	if (!sampling->frequency)
		sampling_set_default_rate(
			sampling, recording->default_frequency ?: DEFAULT_FREQUENCY, listener);
	return true;
}

bool recording_is_set(const struct recording *recording)
{
	const struct recording unset = RECORDING_INIT;
	const struct record_options *options = &recording->options;
	const struct sampling *sampling = &options->sampling;

	return recording->repeat || recording->warmup || sampling->frequency || sampling->off_cpu ||
	       sampling->has_heap || sampling->stack_bytes ||
	       sampling->call_graph != unset.options.sampling.call_graph ||
	       sampling->events.rule_count || sampling->no_agent || options->no_store ||
	       options->marks.buffer_bytes || options->marks.waits;
}

void recording_free(struct recording *recording)
{
	vec_free(&recording->options.sampling.events);
	target_free(&recording->options.sampling.target);
}

void recording_progress(const struct recording *recording, uint64_t round,
			const struct listener *listener)
{
	if (round < recording->warmup)
		tell_message(listener, "warm-up %" PRIu64 " of %" PRIu64, round + 1,
			     recording->warmup);
	else if (recording->warmup + recording->repeat > 1)
		tell_message(listener, "run %" PRIu64 " of %" PRIu64, round - recording->warmup + 1,
			     recording->repeat);
}
