#include "cli/common/recording.h"

#include "base/text.h"
#include "base/units.h"
#include "cli/common/reading.h"

#define AT(member) offsetof(struct recording, member)

#define MOST_IDS 65536
#define LONGEST_INTERVAL (1024 * MIB)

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

static bool set_heap(void *target, struct argument argument, struct error *err)
{
	struct sampling *sampling = target;

	sampling->has_heap = true;
	sampling->heap_interval = 0;
	return !argument.text ||
	       (parse_size(argument.text, &sampling->heap_interval) && sampling->heap_interval &&
		sampling->heap_interval <= LONGEST_INTERVAL) ||
	       fail(err, "'%s' is not a size from 1 to 1G, such as 64K", argument.text);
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
	AUTO_VEC struct number_list list = {};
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
	OPTION(0, "heap", "[=BYTES]", set_heap, AT(options.sampling),
	       "also allocations, one for about every BYTES"),
	OPTION(0, "no-agent", NULL, set_flag, AT(options.sampling.no_agent),
	       "load nothing into the program, and ask nothing of it"),
	OPTION(0, "no-store", NULL, set_flag, AT(options.no_store),
	       "keep no copies of the binaries"),
	OPTION(0, "all-args", NULL, set_flag, AT(options.keeps_arguments),
	       "keep children's arguments that name no file, too"),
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
		put_gap(totals, cpu_time_hidden(&totals->cpu, clock->sampled_ns),
			"hidden in the kernel");
	put_gap(totals, totals->cpu.stolen_ns, "stolen by the host");
}

static void put_samples(const struct record_totals *totals)
{
	uint64_t reached = clock_rate(totals->clock.samples, totals->clock.sampled_ns);
	uint64_t asked = clock_rate(1, totals->clock.period);

	fputs(say_counted(totals->samples, "sample").text, stderr);
	if (clock_rate_falls_short(reached, asked))
		fprintf(stderr, " at %s Hz of the %s asked", say_count(reached).text,
			say_count(asked).text);
	fputs(", ", stderr);
}

void say_summary(const char *output, const struct record_totals *totals)
{
	bool is_piped = streq(output, "-");

	fputs("tr: ", stderr);
	if (totals->has_sampled_events)
		put_samples(totals);
	if (totals->waits)
		fprintf(stderr, "%s, ", say_counted(totals->waits, "wait").text);
	if (totals->has_heap)
		fprintf(stderr, "%s, ",
			say_counted(totals->allocations, "sampled allocation").text);
	if (totals->has_markers)
		fprintf(stderr, "%s, ", say_counted(totals->marks, "mark").text);
	fprintf(stderr, "%s lost", say_count(totals->lost).text);
	if (totals->cut)
		fprintf(stderr, ", %s cut", say_counted(totals->cut, "stack").text);
	if (totals->lost_changes)
		fprintf(stderr, ", %s lost", say_counted(totals->lost_changes, "task record").text);
	if (totals->throttles)
		fputs(", throttled by the kernel", stderr);
	put_time_gaps(totals);
	if (totals->files) {
		fprintf(stderr, "; %s written, %s kept; next: tr report %s",
			say_size(totals->bytes).text, say_counted(totals->files, "file").text,
			*output == '-' ? "./" : "");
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
