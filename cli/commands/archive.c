#include "reader/views/archive/archive.h"

#include <fcntl.h>

#include "base/units.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"

struct archive_settings {
	struct reading reading;
	struct archive_options archive;
};

#define AT(member) offsetof(struct archive_settings, member)

static const struct option options[] = {
	OPTION('o', "output", "FILE", set_string, AT(archive.output),
	       "the bundle; - is standard output"),
	OPTION('i', "input", "FILE", add_string, AT(archive.traces),
	       "a trace; - is standard input"),
	OPTION(0, "sources", NULL, set_flag, AT(archive.with_sources),
	       "add the source files of sampled code, and list them"),
	OPTION(0, "source-dir", "DIR", add_string, AT(archive.source_directories),
	       "look for source files under DIR too"),
	OPTION(0, "symbols-only", NULL, set_flag, AT(archive.symbols_only),
	       "write a plain trace with names, and no code"),
	OPTION(0, "allow-missing", NULL, set_flag, AT(archive.allow_missing),
	       "go on without binaries that are gone"),
	{},
};

static void settings_free(struct archive_settings *settings)
{
	reading_free(&settings->reading);
	vec_free(&settings->archive.traces);
	vec_free(&settings->archive.source_directories);
}

static struct path default_output(const struct archive_options *archive)
{
	const char *first =
		streq(archive->traces.at[0], "-") ? DEFAULT_TRACE : archive->traces.at[0];
	int stem = (int)(strlen(first) - (ends_with(first, ".dat") ? strlen(".dat") : 0));

	return path_printf("%.*s%s", stem, first,
			   archive->symbols_only ? ".symbols.dat" : ".tar.zst");
}

static int conclude(const struct archive_options *archive, const struct archive_summary *summary)
{
	const char *output = streq(archive->output, "-") ? "to standard output" : archive->output;

	if (summary->missing && !archive->allow_missing) {
		say("nothing was written, as %zu sampled binar%s missing; --allow-missing goes on without",
		    summary->missing, summary->missing == 1 ? "y is" : "ies are");
		return STATUS_GATE;
	}
	if (summary->has_only_withheld_sources && !archive->allow_missing) {
		say("nothing was written, as every source that was found is withheld; --allow-missing goes on without");
		return STATUS_GATE;
	}
	if (summary->size && archive->symbols_only)
		say("wrote %s (%s), which needs no other file", output,
		    say_size(summary->size).text);
	else if (summary->size)
		say("wrote %s (%s): %zu trace%s, %zu binar%s debug file%s, %zu source file%s",
		    output, say_size(summary->size).text, archive->traces.len,
		    plural(archive->traces.len), summary->files,
		    summary->files == 1 ? "y or" : "ies and", plural(summary->files),
		    summary->sources, plural(summary->sources));
	return 0;
}

static int run(int argc, char **argv)
{
	AUTO(settings_free) struct archive_settings settings = {};
	struct archive_options *archive = &settings.archive;
	AUTO(arguments_free) struct arguments arguments;
	struct archive_summary summary;
	struct path output;
	struct error err;

	if (!arguments_parse(&arguments, &archive_command, argc, argv, &settings))
		return arguments.status;
	vec_each (word, &arguments.words)
		if (!vec_push(&archive->traces, *word))
			return command_misused(&archive_command, "out of memory");
	if (!archive->traces.len && !vec_push(&archive->traces, DEFAULT_TRACE))
		return command_misused(&archive_command, "out of memory");
	if (archive->symbols_only && archive->with_sources)
		return command_misused(
			&archive_command,
			"--symbols-only writes a plain trace, which holds no sources");
	if (settings.reading.options.resolve.trust_path)
		return command_misused(
			&archive_command,
			"--trust-path would put doubtful names where no warning follows them");
	output = default_output(archive);
	archive->output = archive->output ?: output.text;
	archive->listing = streq(archive->output, "-") ||
					   file_is_at(STDOUT_FILENO, AT_FDCWD, archive->output) ?
				   stderr :
				   stdout;
	reading_begin(&settings.reading);

	if (!archive_write(archive, &settings.reading.options, &terminal_listener, &summary, &err))
		return say_failure(&err, STATUS_FAILED);
	return conclude(archive, &summary);
}

const struct command archive_command = {
	.name = "archive",
	.usage = "[OPTION]... [FILE]...",
	.summary = "Bundle traces with their binaries and debug files",
	.details =
		"Every reading command opens the bundle, on any machine. With no options, " DEFAULT_TRACE
		"\n"
		"becomes tr.tar.zst. The exit status is 1 if a sampled binary is missing.",
	.groups = { { .options = options }, { .options = resolve_options } },
	.pages = "archive",
	.examples = { EXAMPLE("A bundle that opens on any machine", "-o slow.tar.zst"),
		      EXAMPLE("Names but no code, to send outside",
			      "--symbols-only -o named.dat") },
	.statuses =
		"0 if all is there, 1 if a sampled binary is missing, and 2 if nothing was written.",
	.run = run,
};
