#pragma once

#ifdef __aarch64__
#define __arm64__ 1
#endif

struct objc_object {};
typedef struct objc_selector* SEL;

extern "C" {
SEL sel_registerName(const char* name);
void* objc_lookUpClass(const char* name);
void* objc_getProtocol(const char* name);
}
