-- Answers all the records of a request, none of which was made because of the one at place.
return function(failure, place, records, callers)
  for i = 1, records do
    answers[#answers + 1] = pack(ANSWER, i == place and failure or 0, callers, 0, 0, 0, 0, 0)
  end
end
