#include "reader/trace/runs.h"

#define MOST_HOSTS_LISTED 6

/* A run that was rotated starts and ends in each of its pieces, and those come in any order. */
bool trace_keep_run(struct trace *trace, const struct record *record)
{
	struct trace_run *run;

	if (!vec_extend(&trace->runs, record->run.run + 1))
		return false;
	run = &trace->runs.at[record->run.run];
	if (record->type == RECORD_RUN_START) {
		run->start = MIN(run->start ?: record->time, record->time);
		run->pid = record->run.pid;
		run->last_start = MAX(run->last_start, record->time);
		return true;
	}
	if (record->time >= run->end) {
		run->end = record->time;
		run->status = record->run.status;
	}
	run->cpu.user_ns += record->run.user_ns;
	run->cpu.system_ns += record->run.system_ns;
	return true;
}

bool trace_keep_usage(struct trace *trace, const struct usage_record *usage)
{
	if (!vec_extend(&trace->runs, usage->run + 1))
		return false;
	trace->runs.at[usage->run].cpu.total_ns += usage->cpu_ns;
	trace->runs.at[usage->run].cpu.stolen_ns += usage->stolen_ns;
	return true;
}

static bool keep_host(struct trace *trace, const char *name)
{
	vec_each (known, &trace->hosts)
		if (*known == name)
			return true;
	return name && vec_push(&trace->hosts, name);
}

bool trace_keep_origin(struct trace *trace, struct record record)
{
	struct origin_record *origin = &record.origin;
	uint64_t end = MIN(origin->first_run + origin->runs, MAX_RUN + 1);

	/* They are numbered in order, and each segment has them all. */
	if (origin->id != trace->origins.len)
		return true;
	if (!record_keep(&record, &trace->strings.arena))
		return false;
	origin->host.name = pool_string(&trace->strings, origin->host.name);
	origin->runs = end - origin->first_run;
	if (!keep_host(trace, origin->host.name) || !vec_push(&trace->origins, *origin) ||
	    !vec_extend(&trace->runs, end))
		return false;
	for (uint64_t run = origin->first_run; run < end; run++) {
		trace->runs.at[run].host = origin->host.name;
		trace->runs.at[run].lacks_flags = ~origin->flags & ORIGIN_FLAGS;
	}
	trace->has_broken_origin |= origin->damaged || origin->unfinished;
	return true;
}

struct time_span run_piece(const struct trace_run *run, const struct origin_record *origin)
{
	uint64_t first = MAX(run->start, origin->first);

	return (struct time_span){ .first = first,
				   .last = MAX(MIN(run->end ?: UINT64_MAX, origin->last), first) };
}

void trace_settle_runs(struct trace *trace)
{
	vec_each (run, &trace->runs) {
		run->cpu.total_ns = run->cpu.total_ns ?: run->cpu.user_ns + run->cpu.system_ns;
		/* What ended was an earlier piece. */
		if (run->last_start > run->start && run->last_start >= run->end)
			run->end = 0;
		run->ns = run->start && !trace->origins.len ?
				  MAX(run->end ?: trace->span.last, run->start) - run->start :
				  0;
	}
	vec_each (origin, &trace->origins) {
		for (uint64_t i = 0; i < origin->runs; i++) {
			struct trace_run *run = &trace->runs.at[origin->first_run + i];
			struct time_span piece = run_piece(run, origin);

			if (run->start || origin->runs == 1)
				run->ns += piece.last - piece.first;
		}
	}
}

/* The runs of one recording follow each other. */
uint64_t trace_run_at(const struct trace *trace, uint64_t origin, uint64_t time)
{
	uint64_t low = 0, high = trace->runs.len;

	if (origin < trace->origins.len) {
		low = trace->origins.at[origin].first_run;
		high = low + trace->origins.at[origin].runs;
	}
	while (low + 1 < high) {
		uint64_t middle = low + (high - low) / 2;

		if (trace->runs.at[middle].start <= time)
			low = middle;
		else
			high = middle;
	}
	return low;
}

uint64_t trace_missing_ns(const struct trace *trace)
{
	uint64_t sum = 0;

	vec_each (run, &trace->runs)
		if (run->start && run->end > run->start + run->ns + LEAST_HOLE_NS)
			sum += run->end - run->start - run->ns;
	return sum;
}

void trace_list_hosts(const struct trace *trace, struct buffer *out)
{
	size_t listed = MIN(trace->hosts.len, MOST_HOSTS_LISTED);

	if (!listed)
		buffer_printf(out, "%s", trace->host.name);
	for (size_t i = 0; i < listed; i++)
		buffer_printf(out, "%s%s", i ? ", " : "", trace->hosts.at[i]);
	if (listed < trace->hosts.len)
		buffer_printf(out, " and %zu more", trace->hosts.len - listed);
}

struct origin_record trace_as_origin(const struct trace *trace)
{
	struct origin_record origin = {
		.file = trace->input.name,
		.runs = MAX(trace->runs.len, 1),
		.damaged = trace->damaged,
		.unfinished = !trace->decoded.finished,
		.host = trace->host,
		.command = trace->command,
		.clock = trace->clock,
	};
	struct time_span span = {};

	origin.host.name = *origin.host.name ? origin.host.name : "[unknown]";
	vec_each (run, &trace->runs)
		if (run->start || run->end)
			time_span_join(&span,
				       (struct time_span){ .first = run->start ?: trace->span.first,
							   .last = run->end ?: trace->span.last });
	origin.first = span.first ?: trace->span.first;
	origin.last = span.last ?: trace->span.last;
	vec_each (event, &trace->events)
		origin.flags |= event->record.flags & ORIGIN_FLAGS;
	return origin;
}

bool origins_are_kin(const struct origin_record *a, const struct origin_record *b)
{
	return a->clock.time && a->clock.time == b->clock.time &&
	       a->clock.realtime_ns == b->clock.realtime_ns && streq(a->host.name, b->host.name);
}

bool traces_are_kin(const struct trace *a, const struct trace *b)
{
	struct origin_record own_a = trace_as_origin(a), own_b = trace_as_origin(b);

	for (size_t i = 0; i < MAX(a->origins.len, 1); i++)
		for (size_t k = 0; k < MAX(b->origins.len, 1); k++)
			if (origins_are_kin(a->origins.len ? &a->origins.at[i] : &own_a,
					    b->origins.len ? &b->origins.at[k] : &own_b))
				return true;
	return false;
}
