#include "reader/views/info/info.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "reader/profile/binaries.h"
#include "reader/profile/estimates.h"
#include "reader/profile/gaps.h"
#include "reader/profile/samplers.h"
#include "reader/trace/marks/render.h"
#include "reader/trace/runs.h"
#include "reader/trace/wall.h"

static const char *call_graph_name(const struct event_record *event)
{
	static const char *const names[] = { "none", "fp", "dwarf", "lbr" };

	return event->call_graph < ARRAY_SIZE(names) ? names[event->call_graph] : "unknown";
}

static void write_json_binary(struct json *json, const struct binary *binary)
{
	const struct identity *identity = &binary->record.identity;

	json_object(json, NULL);
	json_string(json, "path", binary->record.path);
	json_optional(json, "build_id", cookie_hex(&identity->cookies.build_id).text);
	if ((binary_is_file(binary) || binary_is_script(binary)) && identity->size) {
		json_sint(json, "mtime_ns", identity->mtime_ns);
		json_uint(json, "size", identity->size);
	} else {
		json_null(json, "mtime_ns");
		json_null(json, "size");
	}
	json_optional(json, "content", cookie_hex(&identity->cookies.content).text);
	json_bool(json, "sampled", binary->sites.len);
	json_bool(json, "interpreter", binary->record.flags & OBJECT_INTERPRETER);
	json_bool(json, "unproven", binary->record.flags & OBJECT_UNPROVEN);
	json_string(json, "matched_by", match_name(binary->resolution.match));
	json_string(json, "resolved_path", resolution_path(&binary->resolution));
	json_string(json, "debug_path", resolution_debug_path(&binary->resolution));
	json_bool(json, "unproven_names", binary_has_unproven_names(binary));
	json_end_object(json);
}

static void write_json_event(struct json *json, const struct profile *profile,
			     const struct trace_event *event)
{
	json_object(json, NULL);
	json_string(json, "name", event->record.name);
	profile_write_samplers(profile, event, json);
	json_uint(json, "period", event->record.period);
	json_string(json, "call_graph", call_graph_name(&event->record));
	json_uint(json, "stack_bytes", event->record.stack_bytes);
	json_bool(json, "kernel", !(event->record.flags & EVENT_NO_KERNEL));
	json_uint(json, "samples", event->cost.samples);
	json_uint(json, "weight", event->cost.weight);
	if (event_is_heap(event))
		profile_write_heap_total(profile, event, event->cost, json);
	profile_write_gaps(profile, event, json);
	json_end_object(json);
}

static void write_json_marker(struct json *json, const struct trace_event *event)
{
	json_object(json, NULL);
	json_string(json, "name", event->record.name);
	json_string(json, "format", event->marker.format);
	json_string(json, "kind", marker_kind_name(event->marker.kind));
	json_optional(json, "names", event->marker.names);
	json_uint(json, "marks", event->marks);
	json_end_object(json);
}

static void write_json_runs(struct json *json, const struct trace *trace)
{
	json_array(json, "runs");
	vec_each (run, &trace->runs) {
		json_object(json, NULL);
		json_string(json, "host", trace_host_of(trace, run - trace->runs.at));
		json_uint(json, "start_ns", run->start);
		if (run->end) {
			json_uint(json, "end_ns", run->end);
			json_uint(json, "status", run->status);
			json_uint(json, "user_ns", run->cpu.user_ns);
			json_uint(json, "system_ns", run->cpu.system_ns);
			json_uint(json, "cpu_ns", run->cpu.total_ns);
			json_uint(json, "stolen_ns", run->cpu.stolen_ns);
		}
		json_end_object(json);
	}
	json_end_array(json);
}

static void write_json_origins(struct json *json, const struct trace *trace)
{
	json_array(json, "origins");
	vec_each (origin, &trace->origins) {
		json_object(json, NULL);
		json_string(json, "file", origin->file);
		json_object(json, "host");
		record_json(json, &(struct record){ .type = RECORD_HOST, .host = origin->host });
		json_end_object(json);
		json_strings(json, "command", &origin->command.argv);
		json_sint(json, "started_realtime_ns", trace_realtime(trace, origin->first));
		json_uint(json, "duration_ns", origin->last - origin->first);
		json_bool(json, "complete", !origin->damaged && !origin->unfinished);
		json_uint(json, "damaged", origin->damaged);
		json_end_object(json);
	}
	json_end_array(json);
}

static void write_json_caveats(struct json *json, const struct trace *trace)
{
	json_array(json, "caveats");
	vec_each (caveat, &trace->caveats) {
		json_object(json, NULL);
		json_optional(json, "event", caveat->event);
		json_string(json, "text", caveat->text);
		json_end_object(json);
	}
	json_end_array(json);
}

static void write_json(const struct profile *profile, FILE *out)
{
	const struct trace *trace = &profile->trace;
	struct trace_totals totals = trace_totals(trace);
	struct json json = { .out = out, .line_depth = 2 };

	json_object(&json, NULL);
	json_uint(&json, "format_version", trace->decoded.version);
	json_bool(&json, "complete", trace_is_complete(trace));
	json_uint(&json, "size", trace->decoded.size);
	json_strings(&json, "command", &trace->command.argv);
	json_object(&json, "host");
	record_json(&json, &(struct record){ .type = RECORD_HOST, .host = trace->host });
	json_end_object(&json);
	json_optional(&json, "source", trace->source);
	json_sint(&json, "started_realtime_ns", trace_realtime(trace, trace->span.first));
	json_uint(&json, "duration_ns", trace_duration(trace));
	json_uint(&json, "samples", totals.samples);
	json_uint(&json, "marks", totals.marks);
	json_uint(&json, "lost", totals.lost);
	json_uint(&json, "lost_task_records", trace->lost_changes);
	json_uint(&json, "cut_stacks", totals.cut);
	json_uint(&json, "damaged", totals.damaged);
	json_array(&json, "events");
	vec_each (event, &trace->events)
		if (event->record.name && !event_is_marker(event))
			write_json_event(&json, profile, event);
	json_end_array(&json);
	write_json_runs(&json, trace);
	write_json_origins(&json, trace);
	write_json_caveats(&json, trace);
	json_array(&json, "binaries");
	vec_each (binary, &trace->binaries)
		if ((*binary)->record.kind != OBJECT_ANONYMOUS)
			write_json_binary(&json, *binary);
	json_end_array(&json);
	json_array(&json, "scripts");
	vec_each (binary, &trace->binaries)
		if (binary_is_script(*binary))
			write_json_binary(&json, *binary);
	json_end_array(&json);
	json_array(&json, "markers");
	vec_each (event, &trace->events)
		if (event_is_marker(event))
			write_json_marker(&json, event);
	json_end_array(&json);
	json_end_object(&json);
}

static void write_field(const struct screen *screen, const char *title, const char *value)
{
	if (!value || !*value)
		return;
	screen_printf(screen, COLOR_DIM, "%-12s", title);
	text_put_line(screen->out, value);
}

static void write_text_binary(const struct screen *screen, const struct binary *binary)
{
	const struct resolution *resolution = &binary->resolution;
	const char *found = resolution_path(resolution);
	AUTO(buffer_free) struct buffer text = {};

	screen_color(screen,
		     binary_is_missing(binary) && binary->sites.len ? COLOR_RED : COLOR_BOLD);
	text_put(screen->out, binary->record.path);
	screen_color(screen, COLOR_PLAIN);
	fputs(binary->sites.len ? "\n" : " (in no stack)\n", screen->out);
	if (resolution->resolver)
		dso_id_describe(&resolution->wanted, &text);
	else if (binary->record.identity.cookies.build_id.len)
		buffer_printf(&text, "build-id %s",
			      cookie_hex(&binary->record.identity.cookies.build_id).text);
	write_field(screen, "  identity", buffer_text(&text));
	write_field(screen, "  matched",
		    path_printf("%s%s%s", match_name(resolution->match), found ? ", at " : "",
				found ?: "")
			    .text);
	write_field(screen, "  debug", resolution_debug_path(resolution));
	write_field(screen, "  names", binary_has_unproven_names(binary) ? "unproven" : NULL);
}

static struct path say_rate(const struct trace_event *event)
{
	const struct event_record *record = &event->record;
	struct path frequency = event_say_frequency(event);

	if (event_has_intervals(event))
		return path_printf("(%s of %s)", say_duration((double)event->cost.weight).text,
				   event_time_name(event));
	if (event_is_heap(event) && !(record->flags & EVENT_MIXED))
		return !record->period	   ? path_printf("at a growing interval") :
		       record->period == 1 ? path_printf("at every allocation") :
					     path_printf("every %s", say_size(record->period).text);
	if (*frequency.text)
		return frequency;
	return path_printf("every %s%s", say_count(record->period).text,
			   record->unit == UNIT_NS ? " ns" : "");
}

static void write_text_host(const struct screen *screen, const struct host_record *host)
{
	if (host->cpus)
		write_field(screen, "Host",
			    path_printf("%s, Linux %s, %s, %" PRIu64 " x %s", host->name,
					host->kernel, host->machine, host->cpus,
					*host->cpu_model ? host->cpu_model : "CPU")
				    .text);
}

static void write_text_origins(const struct screen *screen, const struct trace *trace)
{
	vec_each (name, &trace->hosts) {
		bool is_first = true;

		vec_each (origin, &trace->origins) {
			if (origin->host.name != *name)
				continue;
			if (is_first)
				write_text_host(screen, &origin->host);
			is_first = false;
			write_field(
				screen, "  trace",
				path_printf(
					"%.3000s: %s from %s%s%s", origin->file,
					say_duration((double)(origin->last - origin->first)).text,
					say_date(trace_realtime(trace, origin->first)).text,
					origin->unfinished ? ", unfinished" : "",
					origin->damaged ? ", damaged" : "")
					.text);
		}
	}
}

/* A process that was only attached to has no CPU time or status to tell of. */
static void write_text_run(const struct screen *screen, const struct trace *trace,
			   const struct trace_run *run)
{
	AUTO(buffer_free) struct buffer text = {};

	buffer_printf(&text, "%s", say_duration((double)run->ns).text);
	if (run->cpu.user_ns || run->cpu.system_ns)
		buffer_printf(&text, " (%s user, %s system)",
			      say_duration((double)run->cpu.user_ns).text,
			      say_duration((double)run->cpu.system_ns).text);
	if (run->cpu.stolen_ns)
		buffer_printf(&text, ", %s stolen by the host",
			      say_duration((double)run->cpu.stolen_ns).text);
	if (run->cpu.user_ns || run->cpu.system_ns || run->status)
		buffer_printf(&text, ", status %" PRIu64, run->status);
	if (trace->hosts.len > 1)
		buffer_printf(&text, ", on %s", trace_host_of(trace, run - trace->runs.at));
	write_field(screen, "Run", buffer_text(&text));
}

static void write_text_event(const struct screen *screen, const struct profile *profile,
			     const struct trace_event *event)
{
	const struct event_record *record = &event->record;

	if (event_is_snapshot(event))
		write_field(
			screen, "Event",
			path_printf("%s, which follows from %s", record->name, ALLOC_EVENT).text);
	else
		write_field(screen, "Event",
			    path_printf("%s %s, stacks by %s: %s %s, %s lost, %s cut", record->name,
					say_rate(event).text, call_graph_name(record),
					say_count(event->cost.samples).text,
					event_has_intervals(event) ? "intervals" : "samples",
					say_count(event->lost).text,
					say_count(trace_event_cut(event)).text)
				    .text);
	write_field(screen, "  sampled", profile_say_samplers(profile, event).text);
	if (event_is_heap(event))
		write_field(screen, "  heap", say_heap_total(profile, event, event->cost).text);
}

static void write_text_scripts(const struct screen *screen, const struct trace *trace)
{
	size_t count = 0;

	vec_each (binary, &trace->binaries)
		count += binary_is_script(*binary) && (*binary)->dso &&
			 (*binary)->dso->binary == *binary;
	if (count)
		write_field(screen, "Python", say_counted(count, "source file").text);
}

static void write_text(const struct profile *profile, const struct screen *screen)
{
	struct listener lines = screen_as_listener(screen);
	const struct trace *trace = &profile->trace;

	write_field(screen, "Trace",
		    path_printf("format version %u, %s, %s", trace->decoded.version,
				say_size(trace->decoded.size).text,
				trace_is_complete(trace) ? "complete" : "not complete")
			    .text);
	screen_printf(screen, COLOR_DIM, "%-12s", "Command");
	screen_command(screen, trace);
	fputc('\n', screen->out);
	write_field(screen, "Directory", trace->command.directory);
	write_field(screen, "Recorder", trace->command.producer);
	if (trace->origins.len)
		write_text_origins(screen, trace);
	else
		write_text_host(screen, &trace->host);
	if (trace->clock.name && trace->span.first)
		write_field(screen, "Started",
			    say_date(trace_realtime(trace, trace->span.first)).text);
	vec_each (run, &trace->runs)
		if (run->start && run->end)
			write_text_run(screen, trace, run);
	vec_each (event, &trace->events)
		if (event_is_marker(event))
			write_field(screen, "Marker",
				    path_printf("%.200s, %s \"%.3000s\": %s", event->record.name,
						marker_kind_name(event->marker.kind),
						event->marker.kind == MARKER_TRACEPOINT ?
							"..." :
							event->marker.format,
						say_counted(event->marks, "hit").text)
					    .text);
		else if (event->record.name)
			write_text_event(screen, profile, event);
	write_text_scripts(screen, trace);
	profile_tell_gaps(profile, NULL, &lines);
	fputc('\n', screen->out);
	vec_each (binary, &trace->binaries)
		if ((*binary)->record.kind != OBJECT_ANONYMOUS)
			write_text_binary(screen, *binary);
}

bool info_write(struct profile *profile, bool as_json, const struct screen *screen,
		struct error *err)
{
	if (!profile_resolve(profile, BINARIES_ALL, err))
		return false;
	profile_warn_of_binaries(profile);
	if (as_json)
		write_json(profile, screen->out);
	else
		write_text(profile, screen);
	return true;
}
