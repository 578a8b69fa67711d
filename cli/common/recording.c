#include "cli/common/recording.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/common/reading.h"
#include "cli/common/terminal.h"

#define AT(member) offsetof(struct recording, member)

#define MOST_IDS 65536
/* A trace has about a kilobyte before its first sample. */
#define SMALLEST_FILE (8 * KIB)

static bool set_call_graph(void *target, struct argument argument, struct error *err)
{
	struct sampling *sampling = target;
	const char *sized = "dwarf,";

	sampling->stack_bytes = 0;
	if (starts_with(argument.text, sized)) {
		if (!parse_size(argument.text + strlen(sized), &sampling->stack_bytes) ||
		    !sampling->stack_bytes || sampling->stack_bytes > 64 * KIB)
			return fail(err, "the size after 'dwarf,' must be from 1 to 65536 bytes");
		argument.text = "dwarf";
	}
	return set_choice(&sampling->call_graph, argument, err);
}

static bool add_start(void *target, struct argument argument, struct error *err)
{
	return events_add_marker(target, argument.text, MARK_STARTS, err);
}

static bool add_stop(void *target, struct argument argument, struct error *err)
{
	return events_add_marker(target, argument.text, MARK_STOPS, err);
}

/* Blanks may stand for commas, as pidof and pgrep print them. */
static bool add_ids(void *target, struct argument argument, struct error *err)
{
	AUTO(buffer_free) struct buffer text = {};
	struct number_list list = {};
	struct indices *ids = target;
	bool done;

	for (const char *at = argument.text; *at; at++)
		buffer_printf(&text, "%c", strchr(" \n", *at) ? ',' : *at);
	done = text.failed ? fail_memory(err) : number_list_parse(&list, buffer_text(&text), err);
	vec_each (range, &list) {
		if (done && range->end - range->start > MOST_IDS)
			done = fail(err, "'%s' has too many numbers", argument.text);
		for (uint64_t id = range->start; done && id < range->end; id++)
			done = vec_push(ids, id) || fail_memory(err);
	}
	vec_free(&list);
	return done;
}

bool set_duration(void *target, struct argument argument, struct error *err)
{
	return (parse_duration(argument.text, target) && *(uint64_t *)target) ||
	       fail(err, "'%s' is not a length of time such as 30s or 5m", argument.text);
}

const struct option target_options[] = {
	OPTION('p', "pid", "LIST", add_ids, AT(options.sampling.target.pids),
	       "these running processes, and what they start"),
	OPTION('t', "tid", "LIST", add_ids, AT(options.sampling.target.tids),
	       "only these running threads"),
	OPTION('a', "all-cpus", NULL, set_flag, AT(options.sampling.target.is_system),
	       "the whole system"),
	OPTION('C', "cpu", "LIST", add_ids, AT(options.sampling.target.cpus),
	       "all that runs on these CPUs, as in 0,2-3"),
	OPTION('G', "cgroup", "PATH", set_string, AT(options.sampling.target.cgroup),
	       "all that runs in this cgroup or below it"),
	OPTION(0, "duration", "TIME", set_duration, AT(options.duration_ns),
	       "stop after this long, and end the command"),
	{},
};

const struct option recording_options[] = {
	OPTION('F', "freq", "HZ", set_positive, AT(options.sampling.frequency),
	       "samples a second; record takes 999"),
	OPTION(0, "call-graph", "none|fp|dwarf", set_call_graph, AT(options.sampling),
	       "how to take stacks; dwarf is the default"),
	OPTION(0, "off-cpu", NULL, set_flag, AT(options.sampling.off_cpu),
	       "also time spent blocked or waiting for a CPU"),
	OPTION(0, "no-store", NULL, set_flag, AT(options.no_store),
	       "keep no copies of the binaries"),
	OPTION(0, "repeat", "N", set_positive, AT(repeat), "record N runs"),
	OPTION(0, "warmup", "N", set_count, AT(warmup), "run N times unrecorded first"),
	OPTION(0, "start-on", "MARKER", add_start, AT(options.sampling.events),
	       "record only once this marker is hit"),
	OPTION(0, "stop-on", "MARKER", add_stop, AT(options.sampling.events),
	       "record nothing after this marker is hit"),
	OPTION(0, "mark-buffer", "SIZE", set_size, AT(options.marks.buffer_bytes),
	       "memory for markers; at most 128M by default"),
	OPTION(0, "mark-wait", NULL, set_flag, AT(options.marks.waits),
	       "when that is full, wait and do not drop"),
	{},
};

static bool has_clock(const struct events *events)
{
	vec_each (event, events)
		if (event->kind->counts_time)
			return true;
	return false;
}

static bool check_target(const struct recording *recording, struct error *err)
{
	const struct target *target = &recording->options.sampling.target;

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

bool recording_settle(struct recording *recording, struct error *err)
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
	if (!check_target(recording, err) || !check_files(recording, err))
		return false;
	recording->repeat = recording->repeat ?: 1;
	for (size_t i = 0; i < sampling->events.request_count; i++)
		has_events |= !(sampling->events.requests[i].actions &
				(MARK_STARTS | MARK_STOPS | MARK_SWITCHES_FILE));
	/* Wall time is the sum of both. */
	if (sampling->off_cpu)
		has_events = has_clock(&sampling->events);
	if (!has_events && !events_parse(&sampling->events, "cpu-clock", err))
		return false;
	if (!sampling->frequency)
		sampling_set_default_rate(sampling,
					  recording->default_frequency ?: DEFAULT_FREQUENCY,
					  &terminal_listener);
	return true;
}

bool recording_is_set(const struct recording *recording)
{
	const struct recording unset = RECORDING_INIT;
	const struct record_options *options = &recording->options;
	const struct sampling *sampling = &options->sampling;

	return recording->repeat || recording->warmup || sampling->frequency || sampling->off_cpu ||
	       sampling->stack_bytes || sampling->call_graph != unset.options.sampling.call_graph ||
	       sampling->events.rule_count || options->no_store || options->marks.buffer_bytes ||
	       options->marks.waits;
}

void recording_free(struct recording *recording)
{
	vec_free(&recording->options.sampling.events);
	target_free(&recording->options.sampling.target);
}

void recording_progress(const struct recording *recording, uint64_t round)
{
	if (round < recording->warmup)
		say("warm-up %" PRIu64 " of %" PRIu64, round + 1, recording->warmup);
	else if (recording->warmup + recording->repeat > 1)
		say("run %" PRIu64 " of %" PRIu64, round - recording->warmup + 1,
		    recording->repeat);
}

static void put_gap(const struct record_totals *totals, uint64_t ns, const char *what)
{
	if (cpu_time_is_gap(ns, totals->cpu.total_ns, totals->clock.period))
		fprintf(stderr, ", %s (%.0f%%) %s", say_duration((double)ns).text,
			100 * (double)ns / (double)totals->cpu.total_ns, what);
}

static void put_time_gaps(const struct record_totals *totals)
{
	const struct clock_totals *clock = &totals->clock;

	if (!clock->period || !totals->cpu.total_ns)
		return;
	put_gap(totals, cpu_time_unseen(&totals->cpu, clock->flags, clock->sampled_ns),
		"of CPU time unseen");
	if (clock->flags & EVENT_KERNEL_DENIED)
		put_gap(totals, totals->cpu.system_ns, "hidden in the kernel");
	put_gap(totals, totals->cpu.stolen_ns, "stolen by the host");
}

void say_summary(const char *output, const struct record_totals *totals)
{
	bool is_piped = streq(output, "-");

	fputs("tr: ", stderr);
	if (totals->has_sampled_events)
		fprintf(stderr, "%s sample%s, ", say_count(totals->samples).text,
			plural(totals->samples));
	if (totals->waits)
		fprintf(stderr, "%s wait%s, ", say_count(totals->waits).text,
			plural(totals->waits));
	if (totals->has_markers)
		fprintf(stderr, "%s mark%s, ", say_count(totals->marks).text,
			plural(totals->marks));
	fprintf(stderr, "%s lost", say_count(totals->lost).text);
	if (totals->cut)
		fprintf(stderr, ", %s stack%s cut", say_count(totals->cut).text,
			plural(totals->cut));
	if (totals->lost_changes)
		fprintf(stderr, ", %s task record%s lost", say_count(totals->lost_changes).text,
			plural(totals->lost_changes));
	if (totals->throttles)
		fputs(", throttled by the kernel", stderr);
	put_time_gaps(totals);
	if (totals->files) {
		fprintf(stderr, "; %s written, %s file%s kept; next: tr report %s",
			say_size(totals->bytes).text, say_count(totals->files).text,
			plural(totals->files), *output == '-' ? "./" : "");
		text_put_shell(stderr, output);
		fputs(".2*\n", stderr);
		return;
	}
	fprintf(stderr, "; %s in ", say_size(totals->bytes).text);
	text_put(stderr, is_piped ? "standard output" : output);
	if (!is_piped)
		fputs("; next: tr report", stderr);
	if (!is_piped && !streq(output, DEFAULT_TRACE)) {
		fputs(*output == '-' ? " -i " : " ", stderr);
		text_put_shell(stderr, output);
	}
	fputc('\n', stderr);
}
