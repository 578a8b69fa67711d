#include "reader/views/annotate/annotate.h"
#include "base/io.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"

#define SENTENCE_WIDTH 100

struct annotate_settings {
	struct reading reading;
	struct annotate_options annotate;
};

#define AT(member) offsetof(struct annotate_settings, member)

static const struct option options[] = {
	OPTION('e', "event", "NAME", set_string, AT(annotate.event),
	       "this event, and not the first"),
	OPTION(0, "format", "text|json", set_choice, AT(annotate.format), "text is the default"),
	OPTION(0, "no-source", NULL, set_flag, AT(annotate.layout.no_source), "only instructions"),
	OPTION(0, "no-asm", NULL, set_flag, AT(annotate.layout.no_asm), "only source lines"),
	OPTION(0, "full", NULL, set_flag, AT(annotate.layout.is_full),
	       "all of a long function, not only its hot parts"),
	OPTION(0, "percent-limit", "PCT", set_percent, AT(annotate.percent_limit),
	       "leave out functions with a smaller total"),
	{},
};

static void settings_free(struct annotate_settings *settings)
{
	reading_free(&settings->reading);
	selection_free(&settings->annotate.selection);
	vec_free(&settings->annotate.annotator.source_directories);
}

/* That there is such a file says little: a program is often called as its hottest function is. */
static bool names_a_trace(const char *word)
{
	AUTO_CLOSE int fd = open_regular(word);
	uint8_t head[BUNDLE_HEAD_SIZE];
	struct error ignored;
	unsigned version;

	if (streq(word, "-") || starts_with(word, "/") || starts_with(word, "./") ||
	    ends_with(word, ".dat") || ends_with(word, ".data") || strstr(word, ".tar.zst"))
		return true;
	return fd >= 0 && read_at(fd, head, sizeof(head), 0) &&
	       (bundle_is_head(head, sizeof(head)) || input_is_perf_data(fd) ||
		file_header_get(cursor_over(head, sizeof(head)), &version, &ignored));
}

/* The function is the first word that is no trace. With -i, which names the trace, any word is. */
static void take_function(struct annotate_settings *settings, struct strings *words)
{
	for (size_t i = 0; i < words->len; i++) {
		if (names_a_trace(words->at[i]) &&
		    (!settings->reading.inputs.len || words->len > 1))
			continue;
		settings->annotate.function = words->at[i];
		memmove(&words->at[i], &words->at[i + 1], (--words->len - i) * sizeof(*words->at));
		return;
	}
}

static bool write_annotations(struct profile *profile, const void *settings,
			      const struct screen *screen, struct error *err)
{
	return annotate_write(profile, settings, screen, err);
}

static int run(int argc, char **argv)
{
	AUTO(settings_free)
	struct annotate_settings settings = { .annotate.layout.width = SENTENCE_WIDTH };
	AUTO(arguments_free) struct arguments arguments;
	struct annotate_options *annotate = &settings.annotate;

	if (!arguments_parse(&arguments, &annotate_command, argc, argv, &settings))
		return arguments.status;
	if (annotate->layout.no_source && annotate->layout.no_asm)
		return command_misused(&annotate_command,
				       "--no-source and --no-asm leave nothing to show");
	take_function(&settings, &arguments.words);
	return reading_run(&settings.reading, &arguments, annotate->format == ANNOTATE_TEXT,
			   write_annotations, annotate);
}

const struct command annotate_command = {
	.name = "annotate",
	.usage = "[OPTION]... [FUNCTION] [FILE]...",
	.summary = "Show a function's lines and instructions, with their shares",
	.details =
		"FUNCTION is a name as `tr report` shows it, or its last part, or a glob; without\n"
		"one it is the hottest. FILE is " DEFAULT_TRACE
		" unless named. Instructions need objdump.",
	.groups = { { .options = options },
		    { .options = annotator_options, .offset = AT(annotate.annotator) },
		    { .options = input_options },
		    { .options = selection_options, .offset = AT(annotate.selection) },
		    { .options = filter_options },
		    { .options = resolve_options },
		    { .options = display_options } },
	.pages = "annotate",
	.examples = { EXAMPLE("The hottest function", ""),
		      EXAMPLE("Only the source lines of another", "parse --no-asm"),
		      EXAMPLE("The lines whose memory was never freed", "parse --event leak"),
		      EXAMPLE("Where the sources have moved", "parse --source-dir ../old") },
	.run = run,
};
