#pragma once
#include <math.h>
typedef double CFTimeInterval;
