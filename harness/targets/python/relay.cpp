#include "harness/targets/python/relay.h"

#include <algorithm>
#include <cstring>

#include "support/named.h"

namespace shardsim::harness::python {

RankGroup GroupTable::group_of(const Json& description) {
  RankGroup group{description.at("first"), description.at("size"), description.at("stride"),
                  description.at("channel")};
  if (description.contains("listed")) {
    const std::scoped_lock lock(mutex_);
    group.listed = lists_.insert(description["listed"].get<std::vector<int>>()).first->data();
  }
  return group;
}

bool Relay::serve(const Message& request, const Channel& channel) {
  const std::string& action = request.action();
  if (action == "wait") {
    wait(request, channel);
  } else if (action == "start" || action == "run") {
    start(request, channel);
  } else if (action == "supply") {
    cluster_.supply(platform_.communicator.rank(), request.payload);
  } else {
    return false;
  }
  return true;
}

void Relay::start(const Message& request, const Channel& channel) {
  const Json& fields = request.fields;
  std::vector<std::string_view> names;
  for (const Json& name : fields.at("parameters")) {
    names.emplace_back(name.get_ref<const std::string&>());
  }
  Collective collective{.kind = enumerator_named(request.text("kind"), CollectiveKind::all_to_all),
                        .group = groups_.group_of(fields.at("group")),
                        .dtype = enumerator_named(request.text("dtype"), DType::f16),
                        .count = fields.at("count"),
                        .root = fields.at("root"),
                        .purpose = request.text("purpose"),
                        .parameters = names};
  std::vector<int> everyone;
  if (collective.kind == CollectiveKind::all_to_all) {
    for (int i = 0; i < collective.group.size; ++i) everyone.push_back(collective.group.rank_at(i));
    collective.send_to = collective.receive_from = everyone;
  }
  if (std::ssize(request.payload) != collective.input_bytes()) {
    throw std::invalid_argument("the tensors of a collective differ in type or size");
  }

  const int64_t input_at = fields.at("input_at");
  const int64_t output_at = fields.at("output_at");
  Flight flight{
      {platform_.memory,
       std::max(input_at + collective.input_bytes(), output_at + collective.output_bytes()),
       MemoryKind::communication}};
  flight.input = flight.block.span().subspan(input_at, collective.input_bytes());
  flight.output = flight.block.span().subspan(output_at, collective.output_bytes());
  std::ranges::copy(request.payload, flight.input.begin());
  collective.input = flight.input.data();
  collective.output = flight.output.data();

  const int64_t number = started_++;
  // It is kept before it starts, so that an error cannot free it in flight.
  auto& [ticket, kept] = flights_[number] = {Ticket{}, std::move(flight)};
  ticket = platform_.communicator.start(collective);
  const bool is_spoiled =
      collective.kind != CollectiveKind::broadcast && !kept.input.empty() &&
      std::memcmp(kept.input.data(), request.payload.data(), kept.input.size()) != 0;
  if (request.action() == "run") {
    platform_.communicator.wait(ticket);
    channel.send({{"input_bytes", 0}, {"is_spoiled", is_spoiled}}, kept.output);
    flights_.erase(number);
    return;
  }
  const Bytes spoiled = is_spoiled ? kept.input : Bytes();
  channel.send({{"ticket", number}, {"input_bytes", spoiled.size()}, {"is_spoiled", is_spoiled}},
               spoiled, kept.output);
}

void Relay::wait(const Message& request, const Channel& channel) {
  const int64_t number = request.fields.at("ticket");
  auto& [ticket, flight] = flights_.at(number);
  if (request.fields.contains("freed")) {
    flight = {};
  } else {
    const Bytes now = request.payload;
    std::ranges::copy(now.first(flight.input.size()), flight.input.begin());
    std::ranges::copy(now.last(flight.output.size()), flight.output.begin());
  }
  platform_.communicator.wait(ticket);
  channel.send(Json::object(), flight.output);
  flights_.erase(number);
}

}  // namespace shardsim::harness::python
