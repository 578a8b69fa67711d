#include "dso/names/namer.h"

#include <errno.h>

#include "base/parking.h"
#include "dso/names/debug_info.h"
#include "dso/names/demangle.h"
#include "dso/names/extents.h"
#include "dso/names/folding.h"
#include "dso/names/go_module.h"
#include "dso/names/go_table.h"
#include "dso/names/line_header.h"
#include "dso/names/plt.h"
#include "dso/names/sources.h"

/* How far a function that has no size is followed, each way. */
#define LONGEST_SCAN MIB

struct namer {
	struct workspace work;
	enum name_detail detail;
	struct go_table *go;
	bool has_go_inlines; /* else they are left to DWARF */
	/* The rest is read when an address first needs it. */
	struct symbols *symbols;
	struct plt *plt;
	struct folding *folding;
	struct fde_index fdes;
	struct debug_info *dwarf;
	bool has_read_fdes, has_read_dwarf;
};

/* Puts a descriptor of its own in the place of the ticket. */
static void open_file(struct workspace *work, struct elf_file *file, int *fd, const char *role)
{
	struct error err;

	if (*fd < 0)
		return;
	*fd = parked_open(*fd);
	if (*fd < 0) {
		workspace_warn(work, TROUBLE_FILE, "cannot open %s: %s", role, strerror(errno));
	} else if (!elf_file_open(file, *fd, &err)) {
		workspace_warn(work, TROUBLE_FILE, "cannot read %s: %s", role, err.text);
	} else if (file->header.e_type == ET_REL) {
		/* Each of its sections counts from 0, so an address could mean any of them. */
		workspace_warn(work, TROUBLE_FILE, "%s is not linked, so it has no addresses",
			       role);
		elf_file_close(file);
	}
}

/* A release may change what its tables mean, while DWARF keeps its meaning. */
static void choose_go_inlines(struct namer *namer, const struct elf_file *file)
{
	struct workspace *work = &namer->work;
	bool has_dwarf = elf_file_has_dwarf(&work->binary) || elf_file_has_dwarf(&work->debug);
	bool is_known = go_table_is_known(namer->go);
	unsigned release = go_release(file);
	const char *outcome;

	namer->has_go_inlines = (is_known || !has_dwarf) && go_table_find_inlines(namer->go);
	outcome =
		namer->has_go_inlines ?
			"there is no DWARF, so inlined functions and lines are read as for a known one" :
		has_dwarf ? "inlined functions and lines come from DWARF" :
			    "there is no DWARF, so inlined functions and lines are missing";
	if (!is_known && release)
		workspace_warn(work, TROUBLE_GO,
			       "Go 1.%u is an unknown version (tr knows up to 1.%u); %s", release,
			       GO_NEWEST_RELEASE, outcome);
	else if (!is_known)
		workspace_warn(work, TROUBLE_GO, "it is from an unknown version of Go; %s",
			       outcome);
	else if (!namer->has_go_inlines)
		workspace_warn(work, TROUBLE_GO, "its Go runtime is of an unknown layout; %s",
			       outcome);
}

static void open_go_table(struct namer *namer)
{
	struct workspace *work = &namer->work;
	const struct elf_file *file = work->binary.elf ? &work->binary : &work->debug;

	namer->go = go_table_open(file);
	if (namer->go && namer->detail == NAME_INLINES)
		choose_go_inlines(namer, file);
	if (!namer->go && go_table_is_expected(file))
		workspace_warn(
			work, TROUBLE_GO,
			"its Go function table is damaged or of an unknown layout, and is not used");
}

struct namer *namer_open(const struct namer_files *files, enum name_detail detail,
			 const struct listener *listener, struct error *err)
{
	struct namer *namer = malloc(sizeof(*namer));

	if (!namer) {
		error_set(err, "out of memory");
		return NULL;
	}
	*namer = (struct namer){ { .files = *files, .listener = listener }, detail };
	open_file(&namer->work, &namer->work.binary, &namer->work.files.binary, "the file");
	open_file(&namer->work, &namer->work.debug, &namer->work.files.debug, "its debug file");
	open_go_table(namer);
	return namer;
}

void namer_close(struct namer *namer)
{
	if (!namer)
		return;
	debug_info_close(namer->dwarf);
	fde_index_free(&namer->fdes);
	folding_close(namer->folding);
	plt_close(namer->plt);
	symbols_free(namer->symbols);
	go_table_close(namer->go);
	elf_file_close(&namer->work.binary);
	elf_file_close(&namer->work.debug);
	close_fd(&namer->work.files.binary);
	close_fd(&namer->work.files.debug);
	map_free(&namer->work.md5_by_path);
	arena_free(&namer->work.arena);
	free(namer);
}

static bool have_symbols(struct namer *namer)
{
	if (!namer->symbols)
		namer->symbols = symbols_read(&namer->work);
	if (!namer->plt)
		namer->plt = plt_open(&namer->work);
	if (namer->symbols && !namer->folding)
		namer->folding = folding_open(&namer->work, namer->symbols);
	return namer->folding && namer->plt;
}

static const struct fde_index *fdes_of(struct namer *namer)
{
	if (!namer->has_read_fdes)
		fde_index_read(&namer->fdes, &namer->work);
	namer->has_read_fdes = true;
	return &namer->fdes;
}

static bool have_dwarf(struct namer *namer)
{
	if (!namer->has_read_dwarf)
		namer->dwarf = debug_info_open(&namer->work, namer->symbols);
	namer->has_read_dwarf = true;
	return namer->dwarf;
}

/* Go's own table goes first even where there is DWARF, so that stripping changes no name. */
static void describe_go(struct namer *namer, uint64_t address, struct places *out)
{
	struct workspace *work = &namer->work;

	workspace_check(work, go_table_places(namer->go, address, namer->has_go_inlines, out));
	if (out->len && namer->detail == NAME_INLINES && !namer->has_go_inlines &&
	    have_symbols(namer) && have_dwarf(namer))
		debug_info_describe(namer->dwarf, address, namer->detail, out);
	vec_each (place, out)
		if (place->function[name_stem_length(place->function)])
			place->function =
				workspace_printf(work, "%s" NAME_VERBATIM, place->function) ?: "";
}

/* DWARF describes one of the functions that share the code, which may well not be the one that ran.
 */
static bool describe_fold(struct namer *namer, const struct symbol *symbol, uint64_t address,
			  struct places *out)
{
	bool asks_dwarf = folding_needs_dwarf(namer->folding, symbol) && have_dwarf(namer);
	struct fold fold = folding_find(namer->folding, symbol, asks_dwarf ? namer->dwarf : NULL);

	if (!fold.name)
		return false;
	if (fold.is_one_template && namer->detail == NAME_INLINES && have_dwarf(namer))
		debug_info_describe(namer->dwarf, address, namer->detail, out);
	out->len = 1;
	out->at[0].function = fold.name;
	out->at[0].unit = "";
	return true;
}

static void describe(struct namer *namer, uint64_t address, struct places *out)
{
	const struct symbol *symbol;
	struct range fde;

	if (!have_symbols(namer) || !workspace_push(&namer->work, out, PLACE_UNKNOWN) ||
	    plt_describe(namer->plt, namer->symbols, address, &out->at[0]))
		return;
	symbol = symbols_covering(namer->symbols, address);
	if (symbol && describe_fold(namer, symbol, address, out))
		return;
	if (!symbol)
		symbol = symbols_label(namer->symbols, fdes_of(namer), address);
	if (symbol && *symbol->name)
		symbols_describe(namer->symbols, symbol, &out->at[0]);
	if ((!symbol || namer->detail == NAME_INLINES) && have_dwarf(namer))
		debug_info_describe(namer->dwarf, address, namer->detail, out);
	if (*out->at[0].function)
		return;
	fde = fde_index_before(fdes_of(namer), address);
	if (range_holds(fde, address))
		out->at[0].entry = fde.start;
	else if (symbol)
		out->at[0].entry = symbol->range.start;
	else if (out->len == 1 && !out->at[0].line)
		out->len = 0;
	else /* It has a line but no known bounds, so it is a group of its own. */
		out->at[0].entry = address;
}

bool namer_lookup(struct namer *namer, uint64_t address, struct places *out, struct error *err)
{
	out->len = 0;
	if (namer->go)
		describe_go(namer, address, out);
	if (!out->len && !namer->work.out_of_memory)
		describe(namer, address, out);
	if (!namer->work.out_of_memory)
		return true;
	out->len = 0;
	return fail_memory(err);
}

static bool add_source(const struct namer *namer, const char *path, struct sources *out)
{
	const void *md5 = map_get_pointer(&namer->work.md5_by_path, (uintptr_t)path, 0);
	struct source source = { path };

	vec_each (known, out)
		if (streq(known->path, path))
			return true;
	if (md5)
		source.md5 = cookie_from(md5, MD5_SIZE);
	return vec_push(out, source);
}

bool namer_sources(struct namer *namer, uint64_t address, struct sources *out, struct error *err)
{
	struct places places = { 0 };
	bool has_memory = namer_lookup(namer, address, &places, err);

	out->len = 0;
	vec_each (place, &places)
		if (*place->file)
			has_memory &= add_source(namer, place->file, out);
	vec_free(&places);
	return has_memory || fail_memory(err);
}

static bool is_within(struct namer *namer, uint64_t address, const struct place *function,
		      struct places *scratch)
{
	struct error ignored;

	return namer_lookup(namer, address, scratch, &ignored) && scratch->len &&
	       scratch->at[0].entry == function->entry &&
	       streq(scratch->at[0].function, function->function);
}

/* For all that has a name or an FDE, and no symbol with a size: stubs, labels, stripped code. */
static struct range scan_extent(struct namer *namer, uint64_t address, struct places *scratch)
{
	struct range range = { address, address }, fde;
	struct place function;
	struct error ignored;

	if (!namer_lookup(namer, address, scratch, &ignored) || !scratch->len)
		return range;
	function = scratch->at[0];
	if (!*function.function) {
		fde = fde_index_before(fdes_of(namer), address);
		return range_holds(fde, address) ? fde : range;
	}
	while (range.start && is_within(namer, range.start - 1, &function, scratch))
		if (address - --range.start > LONGEST_SCAN)
			return (struct range){ 0 };
	while (range.end - address < LONGEST_SCAN &&
	       is_within(namer, range.end, &function, scratch))
		range.end++;
	return range;
}

bool namer_extents(struct namer *namer, uint64_t address, struct ranges *out, struct error *err)
{
	struct places scratch = { 0 };
	const struct symbol *symbol;
	struct range range;

	if (!have_symbols(namer))
		return fail_memory(err);
	symbol = symbols_covering(namer->symbols, address);
	if (symbol)
		return symbols_parts(namer->symbols, symbol, out) || fail_memory(err);
	range = scan_extent(namer, address, &scratch);
	vec_free(&scratch);
	return (!namer->work.out_of_memory && (range.start == range.end || vec_push(out, range))) ||
	       fail_memory(err);
}
