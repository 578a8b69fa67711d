/*
 * Numbers the declarations of one scope that DWARF gives the same name or none: lambdas, local
 * classes and overloads. They count in the order of the source, so moving lines changes no number.
 */
#pragma once

#include "dso/dwarf/units.h"

/* From 1; 0 if `die` has a name that nothing else in `scope` has. Blocks are no scopes here. */
unsigned siblings_number(const struct dwarf_unit *unit, Dwarf_Die *scope, Dwarf_Die *die);

/* What to call a type that has no name: "lambda" or "unnamed type". */
const char *unnamed_kind(const struct dwarf_unit *unit, Dwarf_Die *type);
