#include <ctype.h>

#include "cli/commands/catalog.h"
#include "cli/help/help.h"

#define MANUAL_DATE "2026-12-25"
#define USUAL_STATUSES "0 if it was done, also with warnings, and 2 if it could not be done."

struct manual_entry {
	const char *term, *meaning;
};

static const struct manual_entry variables[] = {
	{ .term = "TR_CACHE_DIR",
	  .meaning = "Where the store of binaries and the cache of probes are." },
	{ .term = "TR_CACHE_SIZE",
	  .meaning = "The most that the store may hold, such as 500M; 5 GiB by default." },
	{ .term = "TR_SYSTEM_CACHE_DIR",
	  .meaning = "Where the cache of probes that all users share is." },
	{ .term = "TR_SDT_PATH",
	  .meaning = "The directories in which SDT markers are looked for." },
	{ .term = "TR_SAMPLER",
	  .meaning = "perf, agent or ptrace, to insist on one way of taking samples." },
	{ .term = "TR_MARK_CLOCK",
	  .meaning = "If it is monotonic, markers do not take times from the CPU's counter." },
	{ .term = "TR_PAGER, PAGER",
	  .meaning = "The pager; less by default, and none if it is empty." },
	{ .term = "NO_COLOR", .meaning = "Unless it is empty, only --color always gives colour." },
	{ .term = "DEBUGINFOD_URLS",
	  .meaning = "Servers to ask for binaries and debug files that are not here." },
	{ .term = "TMPDIR", .meaning = "Where pipes and bundles are unpacked." },
	{},
};

static const struct manual_entry files[] = {
	{ .term = "tr.dat", .meaning = "The trace, where none is named." },
	{ .term = "tr.dat.old", .meaning = "The one before it." },
	{ .term = "~/.debug/tr",
	  .meaning = "Copies of the binaries that were sampled, and the cache of probes." },
	{},
};

static const struct manual_entry values[] = {
	{ .term = "SIZE",
	  .meaning = "As in 512, 10M, 10MiB or 1.5G. K, M, G and T are powers of 1024; kB, MB, GB "
		     "and TB are powers of 1000." },
	{ .term = "TIME", .meaning = "As in 500ms, 1.5s, 5m or 1h30m. A bare number is seconds." },
	{ .term = "PCT", .meaning = "5 and 5% are the same." },
	{ .term = "N, HZ", .meaning = "As in 999, 10k or 1M." },
	{},
};

/* What people may copy into a shell must stay ASCII, which roff would make typographic. */
static void put_part(FILE *out, const char *text, int len)
{
	for (int i = 0; i < len; i++) {
		if (text[i] == '.' && (!i || text[i - 1] == '\n'))
			fputs("\\&", out);
		switch (text[i]) {
		case '\\':
			fputs("\\e", out);
			break;
		case '-':
			fputs("\\-", out);
			break;
		case '\'':
			fputs("\\(aq", out);
			break;
		case '~':
			fputs("\\(ti", out);
			break;
		default:
			fputc(text[i], out);
		}
	}
}

static void put_between(FILE *out, const char *before, const char *text, const char *after)
{
	fputs(before, out);
	put_part(out, text, (int)strlen(text));
	fputs(after, out);
}

/* A word a line: that is filled like any other text, and no line is too long for a linter. */
static void put_prose(FILE *out, const char *text)
{
	for_each_part (word, len, text, " \n") {
		put_part(out, word, len);
		fputs(len ? "\n" : "", out);
	}
}

static void put_head(FILE *out, const char *command, const char *summary)
{
	const char *dash = *command ? "-" : "";

	fprintf(out, ".TH TRTOOL%s", dash);
	for (const char *at = command; *at; at++)
		fputc(toupper(*at), out);
	fprintf(out, " 1 " MANUAL_DATE " \"" PACKAGE_STRING "\" \"tr Manual\"\n.nh\n.ad l\n");
	fprintf(out, ".SH NAME\ntrtool%s%s \\- %c", dash, command, tolower(*summary));
	put_prose(out, summary + 1);
	fputs(".SH SYNOPSIS\n", out);
}

static void put_entries(FILE *out, const char *title, const struct manual_entry *entries)
{
	fprintf(out, ".SH %s\n", title);
	for (; entries->term; entries++) {
		put_between(out, ".TP\n\\fB", entries->term, "\\fR\n");
		put_prose(out, entries->meaning);
	}
}

static void put_option(FILE *out, const struct option *option)
{
	fputs(".TP\n", out);
	if (option->letter)
		fprintf(out, "\\fB\\-%c\\fR%s", option->letter, option->name ? ", " : "");
	if (option->name)
		put_between(out, "\\fB\\-\\-", option->name, "\\fR");
	if (option->value)
		put_between(out, option_is_attached(option) ? "\\fI" : " \\fI", option->value,
			    "\\fR");
	fputc('\n', out);
	put_prose(out, option->help);
}

static void put_examples(FILE *out, const struct command *command, const struct example *example)
{
	for (const char *start = ".SH EXAMPLES\n"; example->purpose; example++, start = ".PP\n") {
		put_between(out, start, example->purpose, ":\n.PP\n.RS 4\n.nf\n");
		fprintf(out, "trtool %s", command->name);
		put_between(out, *example->words ? " " : "", example->words, "\n.fi\n.RE\n");
	}
}

void command_manual(const struct command *command, FILE *out)
{
	put_head(out, command->name, command->summary);
	for_each_part (form, len, command->usage, "\n") {
		fprintf(out, "%s.B trtool %s\n", form == command->usage ? "" : ".br\n",
			command->name);
		if (*form == ' ')
			continue;
		put_part(out, form, len);
		fputc('\n', out);
	}
	put_between(out, ".SH DESCRIPTION\n", command->summary, ".\n.PP\n");
	put_prose(out, command->details);
	fputs(".SH OPTIONS\n", out);
	for_each_option (group, option, command)
		if (option->help)
			put_option(out, option);
	put_option(out, &(struct option){ .letter = 'h',
					  .name = "help",
					  .help = "print the options and examples" });
	fputs(".SH EXIT STATUS\n", out);
	put_prose(out, command->statuses ?: USUAL_STATUSES);
	put_examples(out, command, command->examples);
	fputs(".SH SEE ALSO\n.BR trtool (1)\n", out);
	if (command->pages)
		fputs(".PP\nThe package's documentation has more, in\n", out);
	for_each_part (page, len, command->pages ?: "", " ")
		fprintf(out, ".IR %.*s.md %c\n", len, page, page[len] ? ',' : '.');
}

void overview_manual(FILE *out)
{
	put_head(out, "", "A profiler for Linux");
	fputs(".B trtool\n.I COMMAND\n[OPTION]...\n.SH DESCRIPTION\n", out);
	put_prose(out,
		  "trtool samples programs, with whole stacks and without root or frame "
		  "pointers, and shows where their time went. Start with 'trtool record ./app', "
		  "then 'trtool report'. A frame gets the name that it had in the file that "
		  "really ran, or none, and all that a trace lacks is counted and shown.");
	fputs(".PP\n", out);
	put_prose(out, "Where it is installed, 'tr COMMAND' is the same as 'trtool COMMAND'. With "
		       "any other first word, that tr runs the usual one.");
	fputs(".PP\n", out);
	put_prose(out,
		  "A trace is named by position or with -i, and - is a pipe. Options may stand "
		  "before or after it, and are never abbreviated. Results go to standard "
		  "output; warnings and progress go to standard error.");
	fputs(".SH COMMANDS\n", out);
	for_each_command (command) {
		fprintf(out, ".TP\n.BR trtool\\-%s (1)\n", command->name);
		put_between(out, "", command->summary, ".\n");
	}
	put_entries(out, "VALUES", values);
	put_entries(out, "ENVIRONMENT", variables);
	put_entries(out, "FILES", files);
	fputs(".SH EXIT STATUS\n", out);
	put_prose(out,
		  "0 if it was done, also with warnings; 1 if a gate failed; 2 if it could not "
		  "be done. record passes on the status of its command.");
	fputs(".SH SEE ALSO\n.BR perf (1),\n.BR libtr (3),\n.BR tr\\-mark (3)\n", out);
}
