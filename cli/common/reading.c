#include "cli/common/reading.h"
#include "app/perf_data.h"
#include "base/io.h"
#include "reader/views/annotate/annotation.h"

#define AT(member) offsetof(struct reading, member)

static bool add_numbers(void *target, struct argument argument, struct error *err)
{
	return number_list_parse(target, argument.text, err);
}

static bool set_time(void *target, struct argument argument, struct error *err)
{
	return filter_parse_time(target, argument.text, err);
}

static bool set_span(void *target, struct argument argument, struct error *err)
{
	return filter_parse_span(target, argument.text, err);
}

static bool set_slower_than(void *target, struct argument argument, struct error *err)
{
	return filter_parse_slower_than(target, argument.text, err);
}

const struct option input_options[] = {
	OPTION('i', "input", "FILE", add_string, AT(inputs),
	       "a trace, a bundle or perf.data; - is stdin"),
	{},
};

const struct option filter_options[] = {
	OPTION(0, "pid", "LIST", add_numbers, AT(options.filter.pids), "only these processes"),
	OPTION(0, "tid", "LIST", add_numbers, AT(options.filter.tids), "only these threads"),
	OPTION('C', "cpu", "LIST", add_numbers, AT(options.filter.cpus),
	       "only these CPUs, as in 0,2-3"),
	OPTION('c', "comms", "GLOBS", add_strings, AT(options.filter.comms),
	       "only threads of these names"),
	OPTION_ALIAS(0, "comm", "GLOBS", add_strings, AT(options.filter.comms)),
	OPTION(0, "host", "GLOBS", add_strings, AT(options.filter.hosts), "only these hosts"),
	OPTION(0, "time", "FROM,TO", set_time, AT(options.filter),
	       "only this time, as in 1.5s,2s or 200ms,"),
	OPTION(0, "span", "NAME", set_span, AT(options.filter),
	       "only inside these spans, or BEGIN..END"),
	OPTION(0, "slower-than", "TIME", set_slower_than, AT(options.filter),
	       "only spans that took longer, as in 5ms"),
	OPTION(0, "no-inline", NULL, set_flag, AT(options.no_inline),
	       "count inlined code to its host"),
	OPTION_ALIAS(0, "inline", NULL, clear_flag, AT(options.no_inline)),
	OPTION(0, "interpreter", NULL, set_flag, AT(options.shows_interpreter),
	       "show Python's own C functions, and allocators, too"),
	{},
};

const struct option resolve_options[] = {
	OPTION(0, "search", "DIR", add_string, AT(options.resolve.search),
	       "look for binaries and debug files under DIR too"),
	OPTION(0, "sysroot", "DIR", set_string, AT(options.resolve.sysroot),
	       "look for recorded paths under DIR too"),
	OPTION_ALIAS(0, "symfs", "DIR", set_string, AT(options.resolve.sysroot)),
	OPTION(0, "verify", NULL, set_flag, AT(options.resolve.verify),
	       "hash every file again before using it"),
	OPTION(0, "trust-path", NULL, set_flag, AT(options.resolve.trust_path),
	       "use a changed binary; names may be wrong"),
	{},
};

const struct option display_options[] = {
	OPTION(0, "color", "auto|always|never", set_choice, AT(display.color),
	       "auto means on a terminal"),
	OPTION(0, "no-pager", NULL, set_flag, AT(display.no_pager), "do not page on a terminal"),
	OPTION_ALIAS(0, "stdio", NULL, set_nothing, 0),
	{},
};

const struct option annotator_options[] = {
	OPTION(0, "source-dir", "DIR", add_string,
	       offsetof(struct annotator_options, source_directories),
	       "look for source files under DIR too"),
	OPTION('M', "disassembler-style", "att|intel", set_choice,
	       offsetof(struct annotator_options, objdump.syntax),
	       "the syntax of x86 instructions"),
	OPTION(0, "objdump", "PROGRAM", set_string,
	       offsetof(struct annotator_options, objdump.program),
	       "the GNU objdump to disassemble with"),
	{},
};

const struct option selection_options[] = {
	OPTION('d', "dsos", "GLOBS", add_strings, offsetof(struct selection, dsos),
	       "only code in these binaries"),
	OPTION_ALIAS(0, "dso", "GLOBS", add_strings, offsetof(struct selection, dsos)),
	OPTION('S', "symbols", "GLOBS", add_strings, offsetof(struct selection, symbols),
	       "only these functions"),
	OPTION_ALIAS(0, "symbol", "GLOBS", add_strings, offsetof(struct selection, symbols)),
	{},
};

bool reading_take_inputs(struct reading *reading, const struct arguments *arguments,
			 struct error *err)
{
	if (!filter_check(&reading->options.filter, err))
		return false;
	vec_each (word, &arguments->words)
		if (!vec_push(&reading->inputs, *word))
			return fail_memory(err);
	if (!reading->inputs.len && access(DEFAULT_TRACE, F_OK) != 0 &&
	    access(PERF_RECORDING, F_OK) == 0)
		return fail(err, "there is no " DEFAULT_TRACE
				 "; to read perf's recording, name it: " PERF_RECORDING);
	return reading->inputs.len || vec_push(&reading->inputs, DEFAULT_TRACE) || fail_memory(err);
}

void reading_free(void *settings)
{
	struct reading *reading = settings;

	vec_free(&reading->inputs);
	filter_free(&reading->options.filter);
	vec_free(&reading->options.resolve.search);
}

void selection_free(struct selection *selection)
{
	vec_free(&selection->dsos);
	vec_free(&selection->symbols);
}

void reading_begin(struct reading *reading)
{
	raise_file_limit();
	reading->options.convert = perf_data_convert;
}

int reading_run(struct reading *reading, const struct arguments *arguments, bool is_for_people,
		profile_writer *write, const void *settings)
{
	AUTO(profile_free) struct profile profile = {};
	struct screen screen;
	struct error err;
	bool done;

	reading_begin(reading);
	if (!reading_take_inputs(reading, arguments, &err) ||
	    !profile_load_all(&profile, &reading->inputs, &reading->options, &terminal_listener,
			      &err))
		return say_failure(&err, STATUS_FAILED);
	screen = display_open(&reading->display, is_for_people);
	done = write(&profile, settings, &screen, &err);
	display_close(&screen);
	return done ? 0 : say_failure(&err, STATUS_FAILED);
}
