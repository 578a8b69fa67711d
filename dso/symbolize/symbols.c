#include "dso/symbolize/symbols.h"

#include <xxhash.h>

#include "base/io.h"
#include "dso/elf/repack.h"
#include "dso/elf/symtab.h"
#include "dso/symbolize/ada_units.h"
#include "dso/symbolize/demangle.h"
#include "dso/symbolize/labels.h"

/* How many symbols may lie within another before it is overlooked. It bounds a search. */
#define MOST_NESTED 1024
#define PREFETCH_AHEAD 16

struct code_symbols {
	struct dso_module *mod;
	VEC(struct code_symbol) all;
	uint64_t *reach; /* for each symbol, the greatest end of it and those before it */
	struct strings units;
	struct map unit_counts; /* by the hash of a file's base name */
	struct map ada_units;
	struct repacked mini_debug;
	bool has_locals;    /* so no function lacks a symbol, and each label reaches to the next */
	struct map by_name; /* (hash, unit) to a symbol, made when a clone is first met */
	bool has_names;
};

/* Linkers, LTO and rustc also write file symbols, whose names change from build to build. */
static bool names_a_source(const char *name)
{
	return strchr(name, '.') && !ends_with(name, ".o") && !strstr(name, "-cgu.") &&
	       /* gold and mold put what they have made local behind the last file, this one. */
	       !streq(name, "crtstuff.c");
}

static bool is_code(const struct symtab *table, const GElf_Sym *entry, const char *name)
{
	GElf_Shdr section;

	if (!entry->st_value)
		return false;
	switch (GELF_ST_TYPE(entry->st_info)) {
	case STT_FUNC:
	case STT_GNU_IFUNC:
		return *name && entry->st_shndx != SHN_ABS;
	case STT_NOTYPE:
		/* Arm's $x and $d only tell code from data. yasm's labels may have no names. */
		return name[0] != '$' && !starts_with(name, ".L") &&
		       gelf_getshdr(elf_getscn(table->file->elf, entry->st_shndx), &section) &&
		       (section.sh_flags & SHF_EXECINSTR) &&
		       entry->st_value - section.sh_addr < section.sh_size;
	default:
		return false;
	}
}

/* Files of one name in several folders are numbered in the order in which they were linked. */
static bool add_unit(struct code_symbols *symbols, const char *name)
{
	struct dso_module *mod = symbols->mod;
	uintptr_t number = symbols_count_units(symbols, name) + 1;
	const char *unit = number > 1 ? module_printf(mod, "%s#%zu", name, (size_t)number) : name;

	return unit && module_push(mod, &symbols->units, unit) &&
	       module_check(mod, map_put(&symbols->unit_counts, XXH3_64bits(name, strlen(name)), 0,
					 number));
}

size_t symbols_count_units(const struct code_symbols *symbols, const char *base_name)
{
	return map_get(&symbols->unit_counts, XXH3_64bits(base_name, strlen(base_name)), 0);
}

/* Returns whether the table has code that is private to a source file. */
static bool add_table(struct code_symbols *symbols, struct symtab table)
{
	struct dso_module *mod = symbols->mod;
	bool has_locals = false, is_localized = false;
	uint32_t unit = 0;

	if (table.is_damaged)
		module_warn(mod, WARNING_SYMBOLS, "a symbol table is damaged, and is not used");
	if (!module_check(mod, vec_reserve(&symbols->all, symbols->all.len + table.count) &&
				       ada_units_add(&symbols->ada_units, &table)))
		return false;
	symtab_each (symbol, &table) {
		const char *name = symbol.name;
		GElf_Sym entry = symbol.entry;
		bool is_local = GELF_ST_BIND(entry.st_info) == STB_LOCAL;
		bool is_private = is_local && GELF_ST_VISIBILITY(entry.st_other) == STV_DEFAULT;

		if (GELF_ST_TYPE(entry.st_info) == STT_FILE) {
			bool counts = names_a_source(name) && add_unit(symbols, path_base(name));

			unit = counts && symbols->units.len < 1U << UNIT_BITS ? symbols->units.len :
										0;
			/* GNU ld puts the globals that it has made local behind such a one. */
			is_localized = !*name;
		} else if (is_code(&table, &entry, name)) {
			has_locals |= is_private;
			symbols->all.at[symbols->all.len++] = (struct code_symbol){
				.range = range_of(entry.st_value, entry.st_size),
				.name = name,
				.unit = is_private ? unit : 0,
				.is_mangled = name_is_mangled(name),
				.is_local = is_local,
				.is_weak = GELF_ST_BIND(entry.st_info) == STB_WEAK,
				.is_resolver = GELF_ST_TYPE(entry.st_info) == STT_GNU_IFUNC,
				.has_version = table.versions.left,
				.is_obsolete = symtab_is_obsolete(&table, symbol.index),
				.is_label = is_private && !is_localized && !entry.st_size &&
					    GELF_ST_TYPE(entry.st_info) == STT_NOTYPE,
			};
		}
	}
	return has_locals;
}

static void add_tables(struct code_symbols *symbols)
{
	struct dso_module *mod = symbols->mod;
	struct repacked *mini = &symbols->mini_debug;

	/* A table with locals is whole. One without has been stripped, and others may add to it. */
	symbols->has_locals = add_table(symbols, symtab_static(&mod->debug)) ||
			      add_table(symbols, symtab_static(&mod->binary));
	if (!symbols->has_locals && module_check(mod, repack_mini_debug(&mod->binary, mini))) {
		if (mini->damage.text[0])
			module_warn(mod, WARNING_MINI_DEBUG, "%s, and is not used",
				    mini->damage.text);
		add_table(symbols, symtab_static(&mini->file));
	}
	add_table(symbols, symtab_dynamic(module_elf(mod)));
}

/* A label says nothing where a function starts. */
static void drop_needless_labels(struct code_symbols *symbols)
{
	struct code_symbol *all = symbols->all.at;
	size_t kept = 0;

	for (size_t i = 0, end; i < symbols->all.len;) {
		bool has_function = false;

		for (end = i; end < symbols->all.len && all[end].range.start == all[i].range.start;
		     end++)
			has_function |= !all[end].is_label;
		for (; i < end; i++)
			if (!has_function || !all[i].is_label)
				all[kept++] = all[i];
	}
	symbols->all.len = kept;
}

/* Most linkers spell versions only in .dynsym, so the twin in .symtab has to learn of its. */
static void mark_obsolete_twins(struct code_symbols *symbols)
{
	vec_each (symbol, &symbols->all) {
		struct symbol_span others = symbol->is_obsolete ? symbols_beside(symbols, symbol) :
								  (struct symbol_span){};

		vec_each (other, &others)
			if (!other->has_version && streq(other->name, symbol->name))
				symbols->all.at[other - symbols->all.at].is_obsolete = true;
	}
}

static bool build_index(struct code_symbols *symbols)
{
	uint64_t reach = 0;

	symbols->reach = malloc((symbols->all.len + 1) * sizeof(*symbols->reach));
	if (!symbols->reach || !ranges_sort(&symbols->all))
		return false;
	drop_needless_labels(symbols);
	mark_obsolete_twins(symbols);
	for (size_t i = 0; i < symbols->all.len; i++)
		symbols->reach[i] = reach = MAX(reach, symbols->all.at[i].range.end);
	return true;
}

struct code_symbols *symbols_read(struct dso_module *mod)
{
	struct code_symbols *symbols = module_new(mod, struct code_symbols);

	if (!symbols)
		return NULL;
	symbols->mod = mod;
	add_tables(symbols);
	if (module_check(mod, build_index(symbols)))
		return symbols;
	symbols_free(symbols);
	return NULL;
}

void symbols_free(struct code_symbols *symbols)
{
	if (!symbols)
		return;
	vec_free(&symbols->all);
	vec_free(&symbols->units);
	map_free(&symbols->unit_counts);
	map_free(&symbols->ada_units);
	free(symbols->reach);
	map_free(&symbols->by_name);
	repacked_close(&symbols->mini_debug);
}

/* .symtab spells an obsolete version name@V, and the current one name@@V. */
static bool is_obsolete(const struct code_symbol *symbol)
{
	const char *version = strchr(symbol->name, '@');

	return symbol->is_obsolete || (version && version[1] != '@');
}

static bool is_clone(const char *name)
{
	return name_stem_length(name) < strcspn(name, "@");
}

static size_t obscurity(const char *name)
{
	return starts_with(name, "__GI_") ? SIZE_MAX : strspn(name, "_");
}

/* Negative if `a` is more likely the name that a programmer wrote. The order is total. */
static int compare_aliases(const struct code_symbol *a, const struct code_symbol *b)
{
	int order = COMPARE(is_clone(a->name), is_clone(b->name));

	order = order ?: COMPARE(obscurity(a->name), obscurity(b->name));
	order = order ?: COMPARE(is_obsolete(a), is_obsolete(b));
	order = order ?: COMPARE(a->is_local, b->is_local);
	order = order ?: COMPARE(strcspn(a->name, "@"), strcspn(b->name, "@"));
	return order ?: strcmp(a->name, b->name);
}

/* The best of `last` and the symbols before it that start with it, and end at `end` or later. */
static const struct code_symbol *best_alias(const struct code_symbols *symbols,
					    const struct code_symbol *last, uint64_t end,
					    bool want_resolver)
{
	const struct code_symbol *best = last;

	for (size_t i = last - symbols->all.at; i--;) {
		const struct code_symbol *other = &symbols->all.at[i];

		if (other->range.start != last->range.start)
			break;
		if (other->range.end >= end &&
		    (other->is_resolver == best->is_resolver ? compare_aliases(other, best) < 0 :
							       other->is_resolver == want_resolver))
			best = other;
	}
	return best;
}

const struct code_symbol *symbols_covering(const struct code_symbols *symbols, uint64_t address)
{
	size_t rank = ranges_rank(&symbols->all, address);

	for (size_t i = rank; i-- && symbols->reach[i] > address && rank - i <= MOST_NESTED;)
		if (address < symbols->all.at[i].range.end)
			return best_alias(symbols, &symbols->all.at[i], address + 1, false);
	return NULL;
}

static struct range section_around(const struct dso_module *mod, uint64_t address)
{
	GElf_Shdr header =
		elf_section_at(mod->debug.elf ? &mod->debug : &mod->binary, address).header;

	return range_of(header.sh_addr, header.sh_size);
}

/* What has a size, or lies within something that has, ends with that. */
static bool is_open_ended(const struct code_symbols *symbols, size_t index)
{
	return symbols->reach[index] <= symbols->all.at[index].range.start;
}

static struct label_run run_around(const struct code_symbols *symbols, size_t index)
{
	struct code_symbol *all = symbols->all.at;
	struct range section = section_around(symbols->mod, all[index].range.start);
	size_t first = index, end = index + 1;

	while (first && all[first].is_label && is_open_ended(symbols, first - 1) &&
	       range_holds(section, all[first - 1].range.start))
		first--;
	while (end < symbols->all.len && all[end].is_label &&
	       range_holds(section, all[end].range.start))
		end++;
	return (struct label_run){ .at = &all[first],
				   .len = end - first,
				   .first = first,
				   .end = end < symbols->all.len ? all[end].range.start :
								   section.end };
}

const struct code_symbol *symbols_label(struct code_symbols *symbols, uint64_t address)
{
	size_t rank = ranges_rank(&symbols->all, address);
	const struct code_symbol *label = rank ? &symbols->all.at[rank - 1] : NULL;
	struct range fde = fde_before(module_fdes(symbols->mod), address);
	bool is_sure;

	if (!label || !is_open_ended(symbols, rank - 1))
		return NULL;
	if (range_holds(fde, address))
		is_sure = label->range.start >= fde.start;
	else
		is_sure = symbols->has_locals && fde.end <= label->range.start &&
			  range_holds(section_around(symbols->mod, label->range.start), address);
	if (!is_sure)
		return NULL;
	if (label->is_label && !label->function)
		labels_resolve(symbols->mod, run_around(symbols, rank - 1));
	return best_alias(symbols, label->function ? &symbols->all.at[label->function - 1] : label,
			  0, false);
}

const struct code_symbol *symbols_starting_at(const struct code_symbols *symbols, uint64_t address)
{
	size_t rank = ranges_rank(&symbols->all, address);

	if (!rank || symbols->all.at[rank - 1].range.start != address)
		return NULL;
	return best_alias(symbols, &symbols->all.at[rank - 1], 0, true);
}

struct symbol_span symbols_all(const struct code_symbols *symbols)
{
	return (struct symbol_span){ .at = symbols->all.at, .len = symbols->all.len };
}

struct symbol_span symbols_beside(const struct code_symbols *symbols,
				  const struct code_symbol *symbol)
{
	const struct code_symbol *first = symbol, *last = symbol;

	while (first > symbols->all.at && first[-1].range.start == symbol->range.start)
		first--;
	while (last < vec_last(&symbols->all) && last[1].range.start == symbol->range.start)
		last++;
	return (struct symbol_span){ .at = first, .len = last - first + 1 };
}

/* The length of a name without the suffix of a part, such as ".cold.1". */
static size_t whole_name_length(const char *name)
{
	const char *part = name_part_suffix(name);

	return part ? (size_t)(part - name) : strlen(name);
}

bool symbols_parts(const struct code_symbols *symbols, const struct code_symbol *symbol,
		   struct ranges *out)
{
	size_t len = whole_name_length(symbol->name);

	vec_each (other, &symbols->all)
		if (strncmp(other->name, symbol->name, len) == 0 &&
		    whole_name_length(other->name) == len && !vec_push(out, other->range))
			return false;
	return true;
}

bool name_is_inner_alias(const char *inner, const char *outer)
{
	size_t inner_len = name_stem_length(inner), len = name_stem_length(outer);

	return inner[0] == '_' && inner_len > len && inner[inner_len - len - 1] == '_' &&
	       memcmp(inner + inner_len - len, outer, len) == 0;
}

static void index_names(struct code_symbols *symbols)
{
	symbols->has_names = true;
	vec_each (symbol, &symbols->all) {
		if (vec_last(&symbols->all) - symbol >= PREFETCH_AHEAD &&
		    !symbol[PREFETCH_AHEAD].is_mangled)
			__builtin_prefetch(symbol[PREFETCH_AHEAD].name);
		if (symbol->is_mangled || is_clone(symbol->name))
			continue;
		if (!module_check(
			    symbols->mod,
			    map_put_pointer(&symbols->by_name,
					    XXH3_64bits(symbol->name, strcspn(symbol->name, "@")),
					    symbol->unit, symbol)))
			return;
	}
}

/* The function of which `clone` is a part or a variant, if that has a symbol too. */
static const struct code_symbol *find_original(struct code_symbols *symbols,
					       const struct code_symbol *clone)
{
	size_t len = name_stem_length(clone->name);
	uint64_t hash = XXH3_64bits(clone->name, len);
	const struct code_symbol *found;

	if (!symbols->has_names)
		index_names(symbols);
	found = map_get_pointer(&symbols->by_name, hash, clone->unit) ?:
			map_get_pointer(&symbols->by_name, hash, 0);
	return found && strncmp(found->name, clone->name, len) == 0 ? found : NULL;
}

/*
 * C++ marks a static function with an L before its name, and spells out an unnamed namespace. clang
 * calls a private lambda $_0.
 */
static bool is_mangled_as_private(const char *name)
{
	const char *at = name + strlen("_Z");

	if (name[1] != 'Z')
		return false;
	at += strspn(at, "ZNK");
	while (*at >= '1' && *at <= '9') {
		char *end;
		size_t len = strtoul(at, &end, 10);

		at = end + strnlen(end, len);
	}
	return *at == 'L' || strstr(name, "_GLOBAL__N") || strstr(name, "$_");
}

/*
 * A clone is local even where its function is not, and bears whichever of the function's names the
 * compiler used. It should be counted with the function.
 */
static const struct code_symbol *representative(struct code_symbols *symbols,
						const struct code_symbol *clone)
{
	const struct code_symbol *original = find_original(symbols, clone), *best;

	if (!original)
		return clone;
	best = symbols_covering(symbols, original->range.start);
	return best && name_is_inner_alias(original->name, best->name) ? best : original;
}

struct place symbols_describe(struct code_symbols *symbols, const struct code_symbol *symbol)
{
	const char *name = symbol->name;
	uint32_t unit = symbol->unit;

	if (name_is_mangled(name)) {
		unit = is_mangled_as_private(name) ? unit : 0;
	} else if (is_clone(name)) {
		const struct code_symbol *whole = representative(symbols, symbol);

		unit = whole->unit;
		name = name_is_inner_alias(name, whole->name) ? whole->name : name;
	}
	/* Only one of a binary's tables spells versions, and a name must not depend on which. */
	if (strchr(name, '@'))
		name = module_printf(symbols->mod, "%.*s", (int)strcspn(name, "@"), name) ?: "";
	if (ada_units_have(&symbols->ada_units, name))
		name = module_printf(symbols->mod, "%s" NAME_ADA, name) ?: "";
	return (struct place){ .function = name,
			       .unit = unit ? symbols->units.at[unit - 1] : "",
			       .file = "" };
}
