#include "reader/trace/filter.h"

#include <ctype.h>
#include <fnmatch.h>

#include "base/io.h"
#include "base/units.h"

static bool take_number(char **at, uint64_t *number)
{
	if (!isdigit((unsigned char)**at))
		return false;
	*number = strtoull(*at, at, 10);
	return *number <= UINT32_MAX;
}

bool number_list_parse(struct number_list *list, const char *text, struct error *err)
{
	for (char *at = (char *)text;; at++) {
		uint64_t first, last;

		if (!take_number(&at, &first))
			break;
		last = first;
		if (*at == '-' && (at++, !take_number(&at, &last) || last < first))
			break;
		if (!vec_push(list, (struct range){ .start = first, .end = last + 1 }))
			return fail_memory(err);
		if (!*at)
			return true;
		if (*at != ',')
			break;
	}
	return fail(err, "'%s' is not a list of numbers such as 1,4-7", text);
}

static bool parse_bound(const char *text, struct time_bound *bound)
{
	*bound = (struct time_bound){ .is_set = *text,
				      .has_unit = text[strspn(text, "0123456789.")] };
	return !bound->is_set || parse_duration(text, &bound->ns);
}

bool filter_parse_time(struct filter *filter, const char *text, struct error *err)
{
	const char *comma = strchr(text, ',');

	if (!comma ||
	    !parse_bound(path_printf("%.*s", (int)(comma - text), text).text, &filter->from) ||
	    !parse_bound(comma + 1, &filter->to))
		return fail(err, "'%s' is not a range such as 1.5s,2s or 200ms,", text);
	if (filter->to.is_set && filter->to.ns < filter->from.ns)
		return fail(err, "the range '%s' ends before it starts", text);
	return true;
}

bool filter_parse_span(struct filter *filter, const char *text, struct error *err)
{
	struct span_filter *span = &filter->span;
	const char *dots = strstr(text, "..");

	if (span->name)
		return fail(err, "it can be given once; a glob takes several spans");
	span->name = text;
	/* A probe's path may have them too, and so may a function's parameters. */
	while (dots && dots[2] && strchr("/.)", dots[2]))
		dots = strstr(dots + 1, "..");
	if (!*text || dots == text || (dots && !dots[2]))
		return fail(err, "'%s' is neither PROVIDER:NAME nor BEGIN..END", text);
	if (!dots)
		return true;
	span->begin = strndup(text, dots - text);
	span->end = strdup(dots + 2);
	if (!span->begin || !span->end)
		return fail_memory(err);
	if (strpbrk(text, "*?") && !strchr(text, '('))
		return fail(err, "a pair takes the names of two markers, and no globs");
	return !streq(span->begin, span->end) ||
	       fail(err, "a pair takes two markers, and not %s twice", span->begin);
}

bool filter_parse_slower_than(struct filter *filter, const char *text, struct error *err)
{
	struct time_bound bound;

	if (!parse_bound(text, &bound) || !bound.is_set)
		return fail(err, "'%s' is not a time such as 5ms or 1.5s", text);
	if (!bound.has_unit && bound.ns)
		return fail(err, "'%s' needs a unit, as in %sms or %ss", text, text, text);
	filter->span.has_least = true;
	filter->span.least = bound.ns;
	return true;
}

bool filter_check(const struct filter *filter, struct error *err)
{
	return filter->span.name || !filter->span.has_least ||
	       fail(err, "--slower-than chooses among spans, so it needs --span NAME");
}

void filter_free(struct filter *filter)
{
	free(filter->span.begin);
	free(filter->span.end);
	vec_free(&filter->pids);
	vec_free(&filter->tids);
	vec_free(&filter->cpus);
	vec_free(&filter->comms);
	vec_free(&filter->hosts);
}

bool filter_is_set(const struct filter *filter)
{
	return filter->pids.len || filter->tids.len || filter->cpus.len || filter->comms.len ||
	       filter->hosts.len || filter->from.is_set || filter->to.is_set || filter->span.name;
}

bool filter_needs_spans(const struct filter *filter)
{
	return filter->span.name || filter->field;
}

static bool list_takes(const struct number_list *list, uint64_t number)
{
	vec_each (range, list)
		if (range_holds(*range, number))
			return true;
	return !list->len;
}

bool globs_match(const struct strings *patterns, const char *text)
{
	vec_each (pattern, patterns)
		if (streq(*pattern, text) || fnmatch(*pattern, text, 0) == 0)
			return true;
	return false;
}

bool filter_takes_host(const struct filter *filter, const char *host)
{
	return !filter->hosts.len || globs_match(&filter->hosts, host);
}

bool filter_takes_thread(const struct filter *filter, const struct thread_record *thread)
{
	return list_takes(&filter->pids, thread->pid) && list_takes(&filter->tids, thread->tid) &&
	       (!filter->comms.len || globs_match(&filter->comms, thread->comm));
}

/* A bare number that is about as large as the trace's times is one that `script` printed. */
static uint64_t bound_time(struct time_bound bound, uint64_t start)
{
	return !bound.has_unit && bound.ns >= start - start / 8 ? bound.ns : start + bound.ns;
}

bool filter_takes_time(const struct filter *filter, uint64_t time, uint64_t start)
{
	return (!filter->from.is_set || time >= bound_time(filter->from, start)) &&
	       (!filter->to.is_set || time < bound_time(filter->to, start));
}

struct range filter_times(const struct filter *filter, uint64_t start)
{
	return (struct range){ .start = filter->from.is_set ? bound_time(filter->from, start) : 0,
			       .end = filter->to.is_set ? bound_time(filter->to, start) :
							  UINT64_MAX };
}

uint64_t filter_duration(const struct filter *filter, struct time_span span)
{
	struct range part = filter_clip(
		filter, (struct range){ .start = span.first, .end = span.last }, span.first);

	return filter->from.is_set || filter->to.is_set ? part.end - part.start : UINT64_MAX;
}

bool filter_takes_cpu(const struct filter *filter, uint32_t cpu)
{
	return list_takes(&filter->cpus, cpu);
}

struct range filter_clip(const struct filter *filter, struct range interval, uint64_t start)
{
	struct range times = filter_times(filter, start);

	interval.end = MIN(interval.end, times.end);
	interval.start = MIN(MAX(interval.start, times.start), interval.end);
	return interval;
}
