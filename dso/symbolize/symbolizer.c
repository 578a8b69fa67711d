#include "dso/symbolize/symbolizer.h"

#include "dso/dwarf/line_table.h"
#include "dso/elf/go_table.h"
#include "dso/symbolize/debug_info.h"
#include "dso/symbolize/demangle.h"
#include "dso/symbolize/folding.h"
#include "dso/symbolize/plt.h"

/* How far a function that has no size is followed, each way. */
#define LONGEST_SCAN MIB

struct symbolizer {
	struct dso_module mod;
	enum name_detail detail;
	struct go_table *go;
	bool has_go_inlines; /* else they are left to DWARF */
	/* The rest is read when an address first needs it. */
	struct code_symbols *symbols;
	struct plt *plt;
	struct folding *folding;

	struct debug_info dwarf;
	bool has_read_dwarf, has_dwarf;
};

/* A release may change what its tables mean, while DWARF keeps its meaning. */
static void choose_go_inlines(struct symbolizer *symbolizer, const struct elf_file *file)
{
	struct dso_module *mod = &symbolizer->mod;
	bool has_dwarf = module_has_dwarf(mod);
	bool is_known = go_table_is_known(symbolizer->go);
	unsigned release = go_release(file);
	const char *outcome;

	symbolizer->has_go_inlines =
		(is_known || !has_dwarf) && go_table_find_inlines(symbolizer->go);
	outcome =
		symbolizer->has_go_inlines ?
			"there is no DWARF, so inlined functions and lines are read as for a known one" :
		has_dwarf ? "inlined functions and lines come from DWARF" :
			    "there is no DWARF, so inlined functions and lines are missing";
	if (!is_known && release)
		module_warn(mod, WARNING_GO,
			    "Go 1.%u is an unknown version (tr knows up to 1.%u); %s", release,
			    GO_NEWEST_RELEASE, outcome);
	else if (!is_known)
		module_warn(mod, WARNING_GO, "it is from an unknown version of Go; %s", outcome);
	else if (!symbolizer->has_go_inlines)
		module_warn(mod, WARNING_GO, "its Go runtime is of an unknown layout; %s", outcome);
}

static void open_go_table(struct symbolizer *symbolizer)
{
	struct dso_module *mod = &symbolizer->mod;
	const struct elf_file *file = module_elf(mod);

	symbolizer->go = go_table_open(file);
	if (symbolizer->go && symbolizer->detail == NAME_INLINES)
		choose_go_inlines(symbolizer, file);
	if (!symbolizer->go && go_table_is_expected(file))
		module_warn(
			mod, WARNING_GO,
			"its Go function table is damaged or of an unknown layout, and is not used");
}

struct symbolizer *symbolizer_open(const struct dso_files *files, enum name_detail detail,
				   const struct listener *listener, struct error *err)
{
	struct symbolizer *symbolizer = malloc(sizeof(*symbolizer));

	if (!symbolizer) {
		error_set_memory(err);
		return NULL;
	}
	*symbolizer = (struct symbolizer){ .detail = detail };
	module_open(&symbolizer->mod, files, listener);
	open_go_table(symbolizer);
	return symbolizer;
}

void symbolizer_close(struct symbolizer *symbolizer)
{
	if (!symbolizer)
		return;
	debug_info_free(&symbolizer->dwarf);

	folding_close(symbolizer->folding);
	plt_close(symbolizer->plt);
	symbols_free(symbolizer->symbols);
	go_table_close(symbolizer->go);
	module_close(&symbolizer->mod);
	free(symbolizer);
}

static bool have_symbols(struct symbolizer *symbolizer)
{
	if (!symbolizer->symbols)
		symbolizer->symbols = symbols_read(&symbolizer->mod);
	if (!symbolizer->plt)
		symbolizer->plt = plt_open(&symbolizer->mod);
	if (symbolizer->symbols && !symbolizer->folding)
		symbolizer->folding = folding_open(&symbolizer->mod, symbolizer->symbols);
	return symbolizer->folding && symbolizer->plt;
}

static bool have_dwarf(struct symbolizer *symbolizer)
{
	if (!symbolizer->has_read_dwarf)
		symbolizer->has_dwarf = units_open(&symbolizer->dwarf.units, &symbolizer->mod);
	symbolizer->has_read_dwarf = true;
	symbolizer->dwarf.symbols = symbolizer->symbols;
	return symbolizer->has_dwarf;
}

/* Go's own table goes first even where there is DWARF, so that stripping changes no name. */
static void describe_go(struct symbolizer *symbolizer, uint64_t address, struct places *out)
{
	struct dso_module *mod = &symbolizer->mod;

	module_check(mod,
		     go_table_places(symbolizer->go, address, symbolizer->has_go_inlines, out));
	if (out->len && symbolizer->detail == NAME_INLINES && !symbolizer->has_go_inlines &&
	    have_symbols(symbolizer) && have_dwarf(symbolizer))
		debug_info_describe(&symbolizer->dwarf, address, symbolizer->detail, out);
	vec_each (place, out)
		if (place->function[name_stem_length(place->function)])
			place->function =
				module_printf(mod, "%s" NAME_VERBATIM, place->function) ?: "";
}

/* DWARF describes one of the functions that share the code, and maybe not the one that ran. */
static bool describe_fold(struct symbolizer *symbolizer, const struct code_symbol *symbol,
			  uint64_t address, struct places *out)
{
	struct debug_info *dwarf = &symbolizer->dwarf;
	bool asks_dwarf =
		folding_needs_dwarf(symbolizer->folding, symbol) && have_dwarf(symbolizer);
	struct fold fold = folding_find(symbolizer->folding, symbol, asks_dwarf ? dwarf : NULL);

	if (!fold.name)
		return false;
	if (fold.is_one_template && symbolizer->detail == NAME_INLINES && have_dwarf(symbolizer))
		debug_info_describe(dwarf, address, symbolizer->detail, out);
	out->len = 1;
	out->at[0].function = fold.name;
	out->at[0].unit = "";
	return true;
}

static void describe(struct symbolizer *symbolizer, uint64_t address, struct places *out)
{
	const struct code_symbol *symbol;
	struct range fde;

	if (!have_symbols(symbolizer) || !module_push(&symbolizer->mod, out, PLACE_UNKNOWN) ||
	    plt_describe(symbolizer->plt, symbolizer->symbols, address, &out->at[0]))
		return;
	symbol = symbols_covering(symbolizer->symbols, address);
	if (symbol && describe_fold(symbolizer, symbol, address, out))
		return;
	if (!symbol)
		symbol = symbols_label(symbolizer->symbols, address);
	if (symbol && *symbol->name)
		out->at[0] = symbols_describe(symbolizer->symbols, symbol);
	if ((!symbol || symbolizer->detail == NAME_INLINES) && have_dwarf(symbolizer))
		debug_info_describe(&symbolizer->dwarf, address, symbolizer->detail, out);
	if (*out->at[0].function)
		return;
	fde = fde_before(module_fdes(&symbolizer->mod), address);
	if (range_holds(fde, address))
		out->at[0].entry = fde.start;
	else if (symbol)
		out->at[0].entry = symbol->range.start;
	else if (out->len == 1 && !out->at[0].line)
		out->len = 0;
	else /* It has a line but no known bounds, so it is a group of its own. */
		out->at[0].entry = address;
}

bool symbolizer_lookup(struct symbolizer *symbolizer, uint64_t address, struct places *out,
		       struct error *err)
{
	out->len = 0;
	if (symbolizer->go)
		describe_go(symbolizer, address, out);
	if (!out->len && !symbolizer->mod.out_of_memory)
		describe(symbolizer, address, out);
	if (!symbolizer->mod.out_of_memory)
		return true;
	out->len = 0;
	return fail_memory(err);
}

const char *symbolizer_symbol(struct symbolizer *symbolizer, uint64_t address)
{
	struct place stub = PLACE_UNKNOWN;
	const struct code_symbol *symbol;

	if (!have_symbols(symbolizer))
		return NULL;
	if (plt_describe(symbolizer->plt, symbolizer->symbols, address, &stub))
		return stub.function;
	symbol = symbols_covering(symbolizer->symbols, address);
	return symbol ? symbol->name : "";
}

struct dso_module *symbolizer_module(struct symbolizer *symbolizer)
{
	return &symbolizer->mod;
}

struct dwarf_units *symbolizer_units(struct symbolizer *symbolizer)
{
	return have_dwarf(symbolizer) ? &symbolizer->dwarf.units : NULL;
}

static bool add_source(const struct symbolizer *symbolizer, const char *path,
		       struct dwarf_sources *out)
{
	const void *md5 = map_get_pointer(&symbolizer->mod.md5_by_path, (uintptr_t)path, 0);
	struct dwarf_source source = { .path = path };

	vec_each (known, out)
		if (streq(known->path, path))
			return true;
	if (md5)
		source.md5 = cookie_from(md5, MD5_SIZE);
	return vec_push(out, source);
}

bool symbolizer_sources(struct symbolizer *symbolizer, uint64_t address, struct dwarf_sources *out,
			struct error *err)
{
	AUTO_VEC struct places places = {};
	bool has_memory = symbolizer_lookup(symbolizer, address, &places, err);

	out->len = 0;
	vec_each (place, &places)
		if (*place->file)
			has_memory &= add_source(symbolizer, place->file, out);
	return has_memory || fail_memory(err);
}

static bool is_within(struct symbolizer *symbolizer, uint64_t address, const struct place *function,
		      struct places *scratch)
{
	struct error ignored;

	return symbolizer_lookup(symbolizer, address, scratch, &ignored) && scratch->len &&
	       scratch->at[0].entry == function->entry &&
	       streq(scratch->at[0].function, function->function);
}

/* For all that has a name or an FDE, and no symbol with a size: stubs, labels, stripped code. */
static struct range scan_extent(struct symbolizer *symbolizer, uint64_t address,
				struct places *scratch)
{
	struct range range = { .start = address, .end = address }, fde;
	struct place function;
	struct error ignored;

	if (!symbolizer_lookup(symbolizer, address, scratch, &ignored) || !scratch->len)
		return range;
	function = scratch->at[0];
	if (!*function.function) {
		fde = fde_before(module_fdes(&symbolizer->mod), address);
		return range_holds(fde, address) ? fde : range;
	}
	while (range.start && is_within(symbolizer, range.start - 1, &function, scratch))
		if (address - --range.start > LONGEST_SCAN)
			return (struct range){};
	while (range.end - address < LONGEST_SCAN &&
	       is_within(symbolizer, range.end, &function, scratch))
		range.end++;
	return range;
}

bool symbolizer_extents(struct symbolizer *symbolizer, uint64_t address, struct ranges *out,
			struct error *err)
{
	AUTO_VEC struct places scratch = {};
	const struct code_symbol *symbol;
	struct range range;

	if (!have_symbols(symbolizer))
		return fail_memory(err);
	symbol = symbols_covering(symbolizer->symbols, address);
	if (symbol)
		return symbols_parts(symbolizer->symbols, symbol, out) || fail_memory(err);
	range = scan_extent(symbolizer, address, &scratch);
	return (!symbolizer->mod.out_of_memory &&
		(range.start == range.end || vec_push(out, range))) ||
	       fail_memory(err);
}
