#include "reader/profile/gaps.h"

#include "base/units.h"
#include "reader/profile/binaries.h"
#include "reader/profile/chosen_spans.h"
#include "reader/profile/estimates.h"
#include "reader/profile/heap.h"
#include "reader/profile/latency.h"
#include "reader/profile/samplers.h"
#include "reader/trace/damage.h"
#include "reader/trace/runs.h"
#include "reader/trace/wall.h"

/* After this many, the origins that are not whole are only counted. */
#define MOST_ORIGINS_TOLD 5
/* Of latency. Less than this is as a rule only a program's start and end. */
#define LEAST_UNSAMPLED_PERCENT 5

const struct trace_event *event_clock(const struct trace *trace, const struct trace_event *event)
{
	if (event_is_latency(event))
		return NULL;
	if (event_is_wall(event))
		event = trace_state_event(trace, STATE_RUNNING);
	return event && event_covers_cpu_time(&event->record) ? event : NULL;
}

/* How an event's samples compare with the CPU time of the runs, where the recorder knew that. */
struct coverage {
	struct cpu_time cpu;
	uint64_t hidden_ns; /* in the kernel, where the recorder was not allowed to look */
	uint64_t unseen_ns; /* neither hidden, nor sampled, nor counted as lost */
	uint64_t excess_ns; /* as much of the stolen time as the samples show */
};

static struct coverage coverage_of(const struct trace *trace, const struct trace_event *event)
{
	const struct trace_event *clock = event_clock(trace, event);
	struct coverage coverage = {};
	uint64_t flags = event->record.flags, sampled;

	vec_each (run, &trace->runs) {
		cpu_time_add(&coverage.cpu, run->cpu);
		if (event->state <= STATE_RUNNING && !event_is_heap(event) &&
		    (run_event_flags(run, event) & EVENT_KERNEL_DENIED))
			coverage.hidden_ns += run->cpu.system_ns;
	}
	if (!clock || trace->is_partly_read)
		return coverage;
	/* Of a merged trace's runs, only some may hide the kernel. */
	if (flags & EVENT_KERNEL_DENIED)
		coverage.cpu.system_ns = coverage.hidden_ns;
	sampled = clock->cost.weight + clock->lost * clock_usual_weight(clock);
	if (flags & EVENT_KERNEL_DENIED)
		coverage.hidden_ns = cpu_time_hidden(&coverage.cpu, sampled);
	coverage.unseen_ns = cpu_time_unseen(&coverage.cpu, flags, sampled);
	coverage.excess_ns =
		MIN(coverage.cpu.stolen_ns, sampled - MIN(sampled, coverage.cpu.total_ns));
	return coverage;
}

static const char *unseen_causes(const struct trace *trace, bool includes_kernel)
{
	if (streq(trace->source, "ptrace"))
		return "very short threads, and threads that are seldom found running,";
	if (includes_kernel)
		return "the hidden kernel and very short threads";
	return "very short threads, the ends of processes, set-uid programs and a busy hypervisor";
}

static void tell_coverage(const struct trace *trace, const struct trace_event *event,
			  const struct listener *to)
{
	struct coverage coverage = coverage_of(trace, event);
	uint64_t total = coverage.cpu.total_ns, period = clock_usual_weight(event);
	bool is_denied = event->record.flags & EVENT_KERNEL_DENIED;
	bool knows_kernel_part = coverage.cpu.user_ns + coverage.hidden_ns;
	bool is_damaged = trace->damaged || trace->repaired || trace->has_broken_origin;

	if (is_denied && knows_kernel_part && coverage.hidden_ns)
		tell_warning(
			to,
			"%s of CPU time (%.1f%%) was in the kernel, which is hidden; to see it, "
			"record as root",
			say_duration((double)coverage.hidden_ns).text,
			percent_of(coverage.hidden_ns, total));
	else if (is_denied && !knows_kernel_part)
		tell_warning(to, "time in the kernel is hidden; to see it, record as root");
	if (cpu_time_is_gap(coverage.unseen_ns, total, period) && !is_damaged)
		tell_warning(to,
			     "%s of CPU time (%.1f%%) has no samples, and is unseen; %s cause that",
			     say_duration((double)coverage.unseen_ns).text,
			     percent_of(coverage.unseen_ns, total),
			     unseen_causes(trace, is_denied && !knows_kernel_part));
	if (cpu_time_is_gap(coverage.excess_ns, total, period))
		tell_warning(
			to,
			"the host stole %s from this virtual machine, and %s of that was sampled "
			"as if the program had run",
			say_duration((double)coverage.cpu.stolen_ns).text,
			say_duration((double)coverage.excess_ns).text);
}

static void tell_cut(const struct trace_event *event, const struct listener *to)
{
	static const char *const reasons[STACK_END_COUNT] = {
		[STACK_CUT_DUMP] = "going beyond the copy of the stack",
		[STACK_CUT_NO_RULE] = "in code that cannot be unwound",
		[STACK_CUT_INVALID] = "at a caller that is not valid",
		[STACK_CUT_DEPTH] = "at the limit on frames",
		[STACK_CUT_OTHER] = "for other reasons",
	};
	AUTO(buffer_free) struct buffer why = {};
	uint64_t cut = trace_event_cut(event);

	for (size_t end = STACK_FIRST_CUT; end < STACK_END_COUNT; end++)
		if (event->ends[end])
			buffer_printf(
				&why, "%s%s %s", why.len ? ", " : "",
				say_count(event->ends[end]).text,
				end == STACK_CUT_OTHER && event_has_intervals(event) ?
					"in waits too short to read, or preempted without root" :
					reasons[end]);
	/* A live block does not remember why. */
	if (cut)
		tell_warning(to, "%s of %s (%.1f%%) cut%s%s", say_counted(cut, "stack").text,
			     event->record.name, percent_of(cut, event->cost.samples),
			     event_is_snapshot(event) ? "" : ": ",
			     event_is_snapshot(event) ? "" : buffer_text(&why));
}

static void tell_event_gaps(const struct trace *trace, const struct trace_event *event,
			    const struct listener *to)
{
	if (event->record.flags & EVENT_TRIGGERED)
		tell_warning(to, "%s was switched on and off by markers", event->record.name);
	if ((event->record.flags & EVENT_PARTIAL) && !event_is_marker(event))
		tell_warning(to, "%s was recorded in only some of the traces", event->record.name);
	if (event->lost && event_is_marker(event))
		tell_warning(
			to, "%s of %s %s", say_counted(event->lost, "hit").text, event->record.name,
			trace->probe_stream.source &&
					event->record.stream == trace->probe_stream.id ?
				"or of probes like it lost: the recorder fell behind, an argument could not be read, or the kernel had no room for another return probe" :
				"lost; try --mark-wait, or a larger --mark-buffer");
	else if (event->lost && event_has_intervals(event))
		tell_warning(to,
			     "%s of %s lost, as the recorder fell behind; how long "
			     "they were is not known",
			     say_counted(event->lost, "interval").text, event->record.name);
	else if (event->lost && event_is_heap(event))
		tell_warning(to,
			     "%s of the heap lost, as the recorder fell behind, so its figures are "
			     "too low; try --heap with more bytes",
			     say_counted(event->lost, "sample").text);
	else if (event->lost)
		tell_warning(to,
			     "%s of %s (%.1f%%) lost, as the recorder or the kernel fell "
			     "behind; try a lower -F",
			     say_counted(event->lost, "sample").text, event->record.name,
			     percent_of(event->lost, event->lost + event->cost.samples));
	if (event->throttles)
		tell_warning(to, "the kernel paused %s %s for firing too often; try a lower -F",
			     event->record.name, say_counted(event->throttles, "time").text);
	tell_cut(event, to);
	if (!event_has_intervals(event) && !event_is_heap(event))
		tell_coverage(trace, event, to);
}

/* Those of the heap's event, or of all three if it is NULL. */
static void tell_heap_gaps(const struct profile *profile, const struct trace_event *event,
			   const struct listener *to)
{
	const struct trace *trace = &profile->trace;
	const struct heap_summary *summary = &profile->heap_summary;
	const struct trace_event *alloc = trace_heap_event(trace, HEAP_EVENT_ALLOC);
	const struct trace_event *peak = trace_heap_event(trace, HEAP_EVENT_PEAK);

	if (!alloc || (event && !event_is_heap(event)))
		return;
	if (!alloc->cost.samples && !summary->has_inherited)
		tell_warning(to, "no allocation was seen, which does not show that there was none");
	if (summary->forgotten.samples && event != alloc)
		tell_warning(to,
			     "%s were live when samples were lost, and may have been freed; from "
			     "then on they are in neither peak nor leak",
			     say_size(summary->forgotten.weight).text);
	if (!trace->decoded.finished && event != alloc && event != peak)
		tell_warning(to, "leak is what was live where the trace breaks off");
	if (peak && (!event || event == peak) &&
	    (double)summary->highest.weight - heap_error(summary->highest) >
		    (double)peak->cost.weight + heap_error(peak->cost))
		tell_warning(to,
			     "the samples once reached %s, which may be chance and is not taken "
			     "for the peak; --heap with fewer bytes would tell",
			     say_size(summary->highest.weight).text);
}

static void tell_latency_gaps(const struct profile *profile, const struct listener *to)
{
	uint64_t unsampled = profile->latency->state_ns[STATE_NONE], whole = 0;

	for (enum thread_state state = 0; state < STATE_COUNT; state++)
		whole += profile->latency->state_ns[state];
	if (!event_has_intervals(&profile->trace.wall) &&
	    percent_of(unsampled, whole) >= LEAST_UNSAMPLED_PERCENT)
		tell_warning(to,
			     "nothing was sampled for %s; to see what was waited for, record with "
			     "--off-cpu",
			     say_duration((double)unsampled).text);
}

static void tell_binaries(const struct profile *profile, bool (*has_gap)(const struct binary *),
			  const char *gap, const struct listener *to)
{
	AUTO(buffer_free) struct buffer names = {};

	vec_each (each, &profile->trace.binaries)
		if (binary_is_shown(*each) && has_gap(*each))
			buffer_printf(&names, "%s%s", names.len ? ", " : "", (*each)->dso->name);
	if (names.len)
		tell_warning(to, "%s: %s", gap, buffer_text(&names));
}

static void tell_origins(const struct trace *trace, const struct listener *to)
{
	size_t broken = 0;

	vec_each (origin, &trace->origins) {
		if ((!origin->damaged && !origin->unfinished) || ++broken > MOST_ORIGINS_TOLD)
			continue;
		if (origin->unfinished)
			tell_warning(to, "%s (from %s) was unfinished, and its end is missing",
				     origin->file, origin->host.name);
		if (origin->damaged)
			tell_warning(to,
				     "%s (from %s) was damaged in %s, and what was there is "
				     "missing",
				     origin->file, origin->host.name,
				     say_counted(origin->damaged, "place").text);
	}
	if (broken > MOST_ORIGINS_TOLD)
		tell_warning(to, "%zu more of the traces were not whole; 'tr info' lists them",
			     broken - MOST_ORIGINS_TOLD);
	if (trace_missing_ns(trace))
		tell_warning(to, "%s between the pieces of a recording is in none of the traces",
			     say_duration((double)trace_missing_ns(trace)).text);
}

static bool concerns(const struct caveat_record *caveat, const struct trace *trace,
		     const struct trace_event *event)
{
	if (!event || !*caveat->event || streq(caveat->event, event->record.name))
		return true;
	if (event_is_heap(event))
		return streq(caveat->event, ALLOC_EVENT);
	vec_each (part, &trace->events)
		if (event_includes(event, part) && streq(caveat->event, part->record.name))
			return true;
	return false;
}

/* Whether it concerns the event (any, if NULL), and is the first with its text. */
static bool caveat_is_due(const struct caveat_record *caveat, const struct trace *trace,
			  const struct trace_event *event)
{
	for (const struct caveat_record *other = trace->caveats.at; other < caveat; other++)
		if (other->text == caveat->text && concerns(other, trace, event))
			return false;
	return concerns(caveat, trace, event);
}

void trace_tell_waiting_gaps(const struct trace *trace, const struct listener *to)
{
	vec_each (caveat, &trace->caveats)
		if (name_needs_off_cpu(caveat->event) && caveat_is_due(caveat, trace, &trace->wall))
			tell_warning(to, "%s", caveat->text);
	vec_each (event, &trace->events)
		if (event_has_intervals(event))
			tell_event_gaps(trace, event, to);
}

void profile_tell_gaps(const struct profile *profile, const struct trace_event *event,
		       const struct listener *to)
{
	const struct trace *trace = &profile->trace;
	AUTO(buffer_free) struct buffer damage = {};
	struct error ignored;

	if (!trace->decoded.finished)
		tell_warning(
			to, "the trace is unfinished: it was cut short, or is still being written");
	if (trace->damaged) {
		damage_describe(trace, &damage);
		tell_warning(to, "the trace is %s", buffer_text(&damage));
	}
	tell_origins(trace, to);
	if (trace->is_partly_read)
		tell_warning(to,
			     "only the part of the trace around that time was read, and counted");
	if (trace->lost_changes)
		tell_warning(to, "%s of mappings and tasks lost, so some frames are unknown",
			     say_counted(trace->lost_changes, "record").text);
	if (trace->overwritten)
		tell_warning(
			to, "the program overwrote its markers' memory, and hits are missing in %s",
			say_counted(trace->overwritten, "place").text);
	vec_each (caveat, &trace->caveats)
		if (caveat_is_due(caveat, trace, event))
			tell_warning(to, "%s", caveat->text);
	vec_each (each, &trace->events)
		if (each->record.name &&
		    (!event ? !event_is_snapshot(each) :
			      event_includes(event, each) ||
				      (event_lacks_stacks(each) &&
				       event == trace_find_event(trace, NULL, &ignored))))
			tell_event_gaps(trace, each, to);
	tell_heap_gaps(profile, event, to);
	if (event && event_is_latency(event))
		tell_latency_gaps(profile, to);
	tell_binaries(profile, binary_is_missing, "unresolved, and shown as addresses", to);
	tell_binaries(profile, binary_has_unproven_names,
		      "unproven names, which may be those of another build", to);
	summaries_tell_unpaired(&profile->markers, to);
	chosen_spans_tell_gaps(profile, to);
}

static void write_json_warning(void *json, const char *text)
{
	json_string(json, NULL, text);
}

void profile_write_gap_list(const struct profile *profile, const struct trace_event *event,
			    struct json *json, const char *key)
{
	json_array(json, key);
	profile_tell_gaps(profile, event,
			  &(struct listener){ .warning = write_json_warning, .context = json });
	json_end_array(json);
}

void profile_write_gaps(const struct profile *profile, const struct trace_event *event,
			struct json *json)
{
	struct coverage coverage = coverage_of(&profile->trace, event);

	json_uint(json, "lost", event->lost);
	json_uint(json, "cut_stacks", trace_event_cut(event));
	if (event_is_heap(event))
		json_uint(json, "forgotten",
			  event_is_snapshot(event) ? profile->heap_summary.forgotten.weight : 0);
	json_uint(json, "hidden_kernel_ns", coverage.hidden_ns);
	json_uint(json, "unseen_ns", coverage.unseen_ns);
	json_uint(json, "stolen_ns", coverage.cpu.stolen_ns);
	profile_write_gap_list(profile, event, json, "gaps");
}

void profile_tell_doubts(const struct profile *profile, const struct listener *to)
{
	vec_each (each, &profile->trace.binaries)
		if (binary_is_shown(*each) && (*each)->resolution.match == MATCH_PATH)
			tell_warning(to,
				     "%s was found by its path alone, so its names may be wrong",
				     (*each)->dso->name);
	if (filter_is_set(&profile->options->filter))
		tell_note(to, "this is only the part of the trace that passed a filter");
	if (profile_span_filter(profile))
		tell_note(to, "%s", say_chosen_spans(profile).text);
}

void profile_write_event(const struct profile *profile, const struct trace_event *event,
			 struct cost whole, struct json *json)
{
	const struct trace *trace = &profile->trace;

	json_string(json, "event", event->record.name);
	json_uint(json, "samples", whole.samples);
	json_uint(json, "weight", whole.weight);
	json_string(json, "unit",
		    event->record.unit == UNIT_NS    ? "ns" :
		    event->record.unit == UNIT_BYTES ? "bytes" :
						       "count");
	if (event_is_heap(event))
		profile_write_heap_total(profile, event, whole, json);
	profile_write_samplers(profile, event, json);
	json_bool(json, "complete", trace_is_complete(trace));
	profile_write_gaps(profile, event, json);
	json_array(json, "caveats");
	vec_each (caveat, &trace->caveats)
		if (caveat_is_due(caveat, trace, event))
			json_string(json, NULL, caveat->text);
	json_end_array(json);
}
