#pragma once

struct invitation;
