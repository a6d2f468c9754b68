// The objects of a stand-in Objective-C runtime. One lock guards them all.
#pragma once

#include <cstdarg>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace standin {

// Throws if the host has broken a rule. The runtime records it, and answers the message with nil.
inline void require(bool holds, const std::string& rule) {
  if (!holds) throw std::logic_error(rule);
}

// Whether the tests have asked for this fault to happen now.
bool fault(const std::string& name);

// What has happened, for the tests to read.
extern std::map<std::string, int64_t> counts;

// A message's arguments, to be taken in order.
class Arguments {
 public:
  explicit Arguments(va_list& list) : list_(list) {}
  template <typename T = uintptr_t>
  T next() {
    return va_arg(list_, T);
  }
  // A live object of this class.
  template <typename T>
  T& object();

 private:
  va_list& list_;
};

// Its address is never reused, so a message to a released object is always noticed.
struct Object {
  explicit Object(std::string kind) : kind(std::move(kind)) { ++counts["live " + this->kind]; }
  virtual ~Object() = default;
  virtual uintptr_t receive(const std::string& selector, Arguments&) {
    throw std::logic_error("unknown selector " + selector + " for " + kind);
  }
  virtual void deallocate() {}

  Object* retain() { return ++references, this; }
  Object* autorelease();
  void release();

  const std::string kind;
  int references = 1;
};

inline uintptr_t id(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

template <typename T>
T& Arguments::object() {
  T* object = dynamic_cast<T*>(next<Object*>());
  require(object && object->references > 0, "an argument is nil, released or of another class");
  return *object;
}

struct String : Object {
  explicit String(std::string text) : Object("NSString"), text(std::move(text)) {}
  uintptr_t receive(const std::string& selector, Arguments& arguments) override {
    return selector == "UTF8String" ? id(text.c_str()) : Object::receive(selector, arguments);
  }
  void deallocate() override { text.assign(text.size(), '?'); }
  std::string text;
};

// Both are autoreleased.
inline Object* new_string(const std::string& text) { return (new String(text))->autorelease(); }
Object* new_error(const std::string& text);

Object* new_compile_options();
Object* new_device();

}  // namespace standin
