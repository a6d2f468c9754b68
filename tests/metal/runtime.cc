// A strict stand-in for the Objective-C runtime and Foundation, and the tests' controls.

#include <cstdlib>
#include <mutex>

#include "objects.h"

namespace standin {

std::map<std::string, int64_t> counts;

namespace {

std::mutex mutex;
std::string violations;
std::map<std::string, int64_t> faults;  // with how many chances each lets pass first

struct Pool;
thread_local std::vector<Pool*> pools;

struct Pool : Object {
  Pool() : Object("NSAutoreleasePool") {}
  uintptr_t receive(const std::string& selector, Arguments& arguments) override {
    if (selector != "init") return Object::receive(selector, arguments);
    pools.push_back(this);
    return id(this);
  }
  void deallocate() override {
    require(!pools.empty() && pools.back() == this, "a pool was released out of order");
    pools.pop_back();
    for (Object* object : objects) object->release();
  }
  std::vector<Object*> objects;
};

struct Error : Object {
  explicit Error(std::string text) : Object("NSError"), text(std::move(text)) {}
  uintptr_t receive(const std::string& selector, Arguments& arguments) override {
    if (selector == "localizedDescription") return id(new_string(text));
    return Object::receive(selector, arguments);
  }
  std::string text;
};

struct Array : Object {
  Array() : Object("NSArray") {}
  uintptr_t receive(const std::string& selector, Arguments& arguments) override {
    if (selector == "count") return items.size();
    if (selector == "objectAtIndex:") return id(items.at(arguments.next()));
    return Object::receive(selector, arguments);
  }
  void deallocate() override {
    for (Object* item : items) item->release();
  }
  std::vector<Object*> items;
};

struct Class : Object {
  explicit Class(std::string name) : Object("Class"), name(std::move(name)) {}
  uintptr_t receive(const std::string& selector, Arguments& arguments) override {
    if (name == "NSAutoreleasePool" && selector == "alloc") return id(new Pool);
    if (name == "MTLCompileOptions" && selector == "alloc") return id(new_compile_options());
    require(name == "NSString" && selector == "stringWithCString:encoding:",
            "unknown selector " + selector + " for class " + name);
    const char* text = arguments.next<const char*>();
    require(arguments.next() == 4, "a string is not UTF-8");
    return id(new_string(text));
  }
  std::string name;
};

uintptr_t send(Object& object, const std::string& selector, Arguments arguments) {
  require(object.references > 0, selector + " was sent to a released " + object.kind);
  if (selector == "retain") return id(object.retain());
  if (selector == "release") return object.release(), 0;
  return object.receive(selector, arguments);
}

}  // namespace

bool fault(const std::string& name) {
  const auto found = faults.find(name);
  return found != faults.end() && found->second-- <= 0;
}

Object* Object::autorelease() {
  require(!pools.empty(), "a " + kind + " was autoreleased with no pool, and leaks");
  pools.back()->objects.push_back(this);
  return this;
}

void Object::release() {
  require(references > 0, "a " + kind + " was released too often");
  if (--references > 0) return;
  --counts["live " + kind];
  deallocate();
}

Object* new_error(const std::string& text) { return (new Error(text))->autorelease(); }

extern "C" {

// Parts of metal-cpp that the host does not call refer to these.
void* _NSConcreteStackBlock[32];
void MTLCreateSystemDefaultDevice() { std::abort(); }
void MTLCopyAllDevicesWithObserver() { std::abort(); }
void MTLRemoveDeviceObserver() { std::abort(); }
void _Block_object_assign() { std::abort(); }
void _Block_object_dispose() { std::abort(); }

const char* sel_registerName(const char* name) { return name; }
void* objc_lookUpClass(const char* name) { return new Class(name); }
void* objc_getProtocol(const char*) { return nullptr; }

// On Linux, a variadic function receives its arguments as any other does.
uintptr_t objc_msgSend(Object* object, const char* selector, ...) {
  const std::lock_guard lock(mutex);
  va_list list;
  va_start(list, selector);
  uintptr_t result = 0;
  try {
    require(object, std::string(selector) + " was sent to nil");
    result = send(*object, selector, Arguments(list));
  } catch (const std::logic_error& broken) {
    violations += std::string(broken.what()) + "\n";
  }
  va_end(list);
  return result;
}

Object* MTLCopyAllDevices() {
  const std::lock_guard lock(mutex);
  auto* array = new Array;
  if (!fault("no device")) array->items.push_back(new_device());
  return array;
}

// From its next chance but `after` on, the fault happens at every chance.
void standin_inject(const char* name, int after) { faults[name] = after; }
void standin_heal() { faults.clear(); }

const char* standin_take_violations() {
  static std::string taken;
  taken.clear();
  taken.swap(violations);
  return taken.c_str();
}

// A line of "name=count" for each.
const char* standin_counts() {
  static std::string text;
  text.clear();
  for (const auto& [name, count] : counts) text += name + "=" + std::to_string(count) + "\n";
  return text.c_str();
}

}  // extern "C"

}  // namespace standin
