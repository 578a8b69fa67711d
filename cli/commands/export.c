#include "reader/views/export/export.h"

#include <errno.h>

#include "base/output.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"

#define FORMAT_UNSET ((enum export_format) - 1)

struct export_settings {
	struct reading reading;
	struct export_options export;
	const char *output;
};

#define AT(member) offsetof(struct export_settings, member)

static const struct option options[] = {
	OPTION(0, "format", "html|svg|pprof|chrome|speedscope", set_choice, AT(export.format),
	       "by the name of the output, or else html"),
	OPTION('o', "output", "FILE", set_string, AT(output),
	       "where it goes; - is standard output"),
	OPTION('e', "event", "NAME", set_string, AT(export.event),
	       "only this one: also wall, or alloc, peak or leak"),
	{},
};

/* Each format's first is its default. An ending comes before any that it ends in. */
static const struct {
	const char *ending;
	enum export_format format;
} endings[] = {
	{ .ending = ".html", .format = EXPORT_HTML },
	{ .ending = ".htm", .format = EXPORT_HTML },
	{ .ending = ".svg", .format = EXPORT_SVG },
	{ .ending = ".pb.gz", .format = EXPORT_PPROF },
	{ .ending = ".pprof", .format = EXPORT_PPROF },
	{ .ending = ".speedscope.json", .format = EXPORT_SPEEDSCOPE },
	{ .ending = ".json", .format = EXPORT_CHROME },
};

/* FORMAT_UNSET if the name promises something that we do not write, as a.png does. */
static enum export_format format_for(const char *output)
{
	for (size_t i = 0; output && i < ARRAY_SIZE(endings); i++)
		if (ends_with(output, endings[i].ending))
			return endings[i].format;
	return output && strchr(path_base(output), '.') ? FORMAT_UNSET : EXPORT_HTML;
}

static struct path output_for(enum export_format format)
{
	size_t i = 0;

	while (endings[i].format != format)
		i++;
	return path_printf("tr%s", endings[i].ending);
}

static bool write_to(struct output *output, struct profile *profile,
		     const struct export_settings *settings, struct error *err)
{
	AUTO_CLOSE int fd = dup(output->draft.fd);
	FILE *out = fd < 0 ? NULL : fdopen(fd, "w");
	bool done, is_written;

	if (!out)
		return fail_errno(err, "cannot write %s", settings->output);
	take_fd(&fd);
	done = export_write(profile, &settings->export, out, err);
	is_written = !ferror(out);
	is_written &= fclose(out) == 0;
	if (done && !is_written)
		return fail_errno(err, "cannot write %s", settings->output);
	return done && output_publish(output, OUTPUT_REPLACE, err);
}

static bool write_export(struct profile *profile, const void *context, const struct screen *screen,
			 struct error *err)
{
	const struct export_settings *settings = context;
	AUTO(output_close) struct output output = { .draft = DRAFT_INIT };

	(void)screen;
	vec_each (path, &settings->reading.inputs)
		if (input_is_output(*path, settings->output))
			return fail(err, "%s is the trace itself; name another output",
				    settings->output);
	if (!output_open(&output, settings->output, err) ||
	    !write_to(&output, profile, settings, err))
		return false;
	if (output.path.text[0])
		say("wrote %s", settings->output);
	return true;
}

static int run(int argc, char **argv)
{
	AUTO(reading_free) struct export_settings settings = { .export.format = FORMAT_UNSET };
	AUTO(arguments_free) struct arguments arguments;
	struct path output;

	if (!arguments_parse(&arguments, &export_command, argc, argv, &settings))
		return arguments.status;
	if (settings.export.format == FORMAT_UNSET)
		settings.export.format = format_for(settings.output);
	if (settings.export.format == FORMAT_UNSET)
		return command_misused(&export_command,
				       "the ending of %s names no format; add --format %s",
				       settings.output, options[0].value);
	output = output_for(settings.export.format);
	settings.output = settings.output ?: output.text;
	settings.reading.options.ignores_cpus = true;
	return reading_run(&settings.reading, &arguments, false, write_export, &settings);
}

const struct command export_command = {
	.name = "export",
	.usage = "[OPTION]... [FILE]...",
	.summary = "Write a flame graph, or a profile for another tool",
	.details =
		"html is one page that needs no network, and svg a plain picture. pprof is for\n"
		"'go tool pprof' and fleet stores, chrome for Perfetto, and speedscope for itself.\n"
		"The output is tr.html, tr.svg, tr.pb.gz, tr.json or tr.speedscope.json unless named.\n"
		"A trace of 'tr record --heap' gives its heap beside the CPU profile; svg draws the peak.",
	.groups = { { .options = options },
		    { .options = input_options },
		    { .options = filter_options },
		    { .options = resolve_options } },
	.pages = "export",
	.examples = { EXAMPLE("A flame graph for the browser", "-o app.html"),
		      EXAMPLE("A profile for 'go tool pprof'", "--format pprof -o app.pb.gz"),
		      EXAMPLE("Who leaks, after tr record --heap", "--event leak -o leak.svg") },
	.run = run,
};
