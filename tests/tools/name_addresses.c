/*
 * Puts dso/symbolize on the command line, for tests/support/naming.py.
 *
 *	name_addresses [-f | -s | -g | -c] [-d DEBUG] [-w CANDIDATE]... BINARY < ADDRESSES
 *
 * Prints a line of JSON for each hexadecimal address: its places, or with -f its function alone, -s
 * its source files, -g its Go frame. -c lists the linked files instead. Each CANDIDATE is offered
 *for every linked file. BINARY may be "-" for none.
 */
#include <inttypes.h>
#include <stdio.h>

#include "base/io.h"
#include "base/json.h"
#include "dso/elf/go_table.h"
#include "dso/symbolize/demangle.h"
#include "dso/symbolize/symbolizer.h"

static void die(const char *what)
{
	fprintf(stderr, "name_addresses: %s\n", what);
	exit(2);
}

static int must_open(const char *path)
{
	int fd = open_regular(path);

	if (fd < 0)
		die(path_printf("cannot open %s", path).text);
	return fd;
}

static void warn(void *context, const char *text)
{
	fprintf(context, "%s\n", text);
}

static int open_candidate(void *context, const struct dwarf_link *wanted, unsigned attempt)
{
	const struct strings *candidates = context;

	(void)wanted;
	return attempt < candidates->len ? must_open(candidates->at[attempt]) : -1;
}

static bool print_linked(void *context, const struct dwarf_link *link)
{
	static const char *const kinds[] = { "alt", "dwo", "dwp" };
	const struct strings *candidates = context;
	struct json json = { .out = stdout };

	json_object(&json, NULL);
	json_string(&json, "kind", kinds[link->kind]);
	json_string(&json, "name", link->name);
	json_string(&json, "directory", link->directory);
	json_string(&json, "id", cookie_hex(&link->id).text);
	json_array(&json, "matches");
	vec_each (path, candidates) {
		AUTO_CLOSE int fd = must_open(*path);

		if (dwarf_link_matches(link, fd))
			json_string(&json, NULL, *path);
	}
	json_end_array(&json);
	json_end_object(&json);
	return true;
}

static void print_places(struct json *json, struct symbolizer *symbolizer, uint64_t address)
{
	struct places places = {};
	struct error err;

	if (!symbolizer_lookup(symbolizer, address, &places, &err))
		die(err.text);
	vec_each (place, &places) {
		AUTO_FREE char *plain = name_plain(place->function);
		AUTO_FREE char *signature = name_signature(place->function);

		json_object(json, NULL);
		json_string(json, "function", place->function);
		json_string(json, "plain", plain);
		json_string(json, "signature", signature);
		json_string(json, "unit", place->unit);
		json_string(json, "file", place->file);
		json_uint(json, "line", place->line);
		json_uint(json, "entry", place->entry);
		json_end_object(json);
	}
	vec_free(&places);
}

static void print_sources(struct json *json, struct symbolizer *symbolizer, uint64_t address)
{
	struct dwarf_sources sources = {};
	struct error err;

	if (!symbolizer_sources(symbolizer, address, &sources, &err))
		die(err.text);
	vec_each (source, &sources) {
		json_object(json, NULL);
		json_string(json, "path", source->path);
		json_string(json, "md5", cookie_hex(&source->md5).text);
		json_end_object(json);
	}
	vec_free(&sources);
}

static void print_go_frame(struct json *json, const struct go_table *table, uint64_t address)
{
	struct go_frame frame;

	if (!table || !go_table_frame(table, address, &frame))
		return;
	json_object(json, NULL);
	json_string(json, "name", frame.name);
	json_uint(json, "sp_delta", frame.sp_delta);
	json_bool(json, "is_top", frame.is_top);
	json_bool(json, "writes_sp", frame.writes_sp);
	json_end_object(json);
}

static void print_addresses(int mode, const struct dso_files *files, const struct go_table *go)
{
	struct listener listener = { .warning = warn, .context = stderr };
	struct error err;
	struct symbolizer *symbolizer = symbolizer_open(
		files, mode == 'f' ? NAME_FUNCTIONS : NAME_INLINES, &listener, &err);
	char line[32];

	if (!symbolizer)
		die(err.text);
	while (fgets(line, sizeof(line), stdin)) {
		uint64_t address = strtoull(line, NULL, 16);
		struct json json = { .out = stdout };

		json_array(&json, NULL);
		if (mode == 's')
			print_sources(&json, symbolizer, address);
		else if (mode == 'g')
			print_go_frame(&json, go, address);
		else
			print_places(&json, symbolizer, address);
		json_end_array(&json);
	}
	symbolizer_close(symbolizer);
}

int main(int argc, char **argv)
{
	AUTO_VEC struct strings candidates = {};
	struct dso_files files = { .binary = -1,
				   .debug = -1,
				   .label = "binary",
				   .open_linked = open_candidate,
				   .context = &candidates };
	AUTO(elf_file_close) struct elf_file file = {};
	struct go_table *go;
	struct error err;
	int mode = 0;

	for (int option; (option = getopt(argc, argv, "fsgcd:w:")) != -1;) {
		if (option == 'd')
			files.debug = must_open(optarg);
		else if (option != 'w')
			mode = option;
		else if (!vec_push(&candidates, optarg))
			die("out of memory");
	}
	if (mode == '?' || optind != argc - 1)
		die("usage: name_addresses [-f|-s|-g|-c] [-d DEBUG] [-w CANDIDATE]... BINARY");
	if (!streq(argv[optind], "-"))
		files.binary = must_open(argv[optind]);
	if ((mode == 'c' || mode == 'g') && !elf_file_open(&file, files.binary, &err))
		die(err.text);
	if (mode == 'c')
		return dwarf_links_each(&file, print_linked, &candidates) ? 0 : 2;
	go = go_table_open(&file);
	print_addresses(mode, &files, go);
	go_table_close(go);
	return 0;
}
